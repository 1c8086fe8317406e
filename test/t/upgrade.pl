# pg_upgrade carries over the indexes, their entries and the ownership of the
# shards.  The old coordinator runs the programs in GLOBAL_INDEX_OLD_BINDIR, or
# else those of the new one.
use strict;
use warnings FATAL => 'all';

use File::Basename qw(dirname);
use GlobalIndex::Specimen qw(specimen definitions states answers_ok);
use PostgreSQL::Test::Utils;
use Test::More;

my $old_bindir = $ENV{GLOBAL_INDEX_OLD_BINDIR};
my $cluster = specimen(install_path => $old_bindir && dirname($old_bindir));
my $old = $cluster->coordinator;
my $original = definitions($old);
my $members = 'SELECT indexrelid::regclass, id, partition::regclass, epoch, signature
			   FROM global_index.member ORDER BY id';
my $old_members = $old->sql($members);

my $new = GlobalIndex::Node->new('new');

# Both have to agree about checksums, and the default differs between versions.
$new->init(
	$new->pg_version >= 18 && $old->pg_version < 18 ? (extra => ['--no-data-checksums']) : ());

# Recent minor releases keep an option on every column of every table, which a
# newer major version refuses if its minor release came out before them.
my $attver = q{attoptions::text ~ '^\{pg_attver=\d+\}$'};

$new->start;
$old->sql("UPDATE pg_attribute SET attoptions = NULL WHERE $attver")
  if !$new->sql("CREATE TEMP TABLE probe (a int); SELECT count(*) FROM pg_attribute WHERE $attver");
$new->stop;

$old->stop;
$cluster->shard(2)->sql(q{INSERT INTO t VALUES (2, 4, 'dog')});

# pg_upgrade leaves files in the current folder.  It needs no preloading.
chdir PostgreSQL::Test::Utils::tempdir or die "could not change the folder: $!";
$new->command_ok(
	[
		'pg_upgrade', '--no-sync',
		'--old-bindir' => $old->config_data('--bindir'),
		'--new-bindir' => $new->config_data('--bindir'),
		'--old-datadir' => $old->data_dir,
		'--new-datadir' => $new->data_dir,
		'--old-port' => $old->port,
		'--new-port' => $new->port,
		'--socketdir' => $new->host
	],
	sprintf('pg_upgrade from %s to %s', $old->pg_version, $new->pg_version));

# Its logs remain only after a failure.
diag slurp_file($_) =~ /^(pg_restore: error.*)/ms
  for glob $new->data_dir . '/pg_upgrade_output.d/*/log/pg_upgrade_dump_*.log';
chdir $PostgreSQL::Test::Utils::tmp_check or die "could not change the folder: $!";

$new->start;
is($new->outcome(q{INSERT INTO l VALUES (5000, 'sad', NULL)}),
	'error 55000', 'writes fail until the library is preloaded');
$new->configure("shared_preload_libraries = 'global_index'")->restart;
$cluster->set_coordinator($new);
$cluster->wait_applied;

is(definitions($new), $original, 'the definitions are the same');
is(states($new, 'g'), 't1 ready, t2 ready, t3 ready', 'the shards are still its own');
is($new->sql($members), $old_members, 'nothing was built again');
answers_ok($new, 'it answers correctly');
is($cluster->contacted(q{SELECT * FROM t WHERE k = 'dog'}),
	'{shard2}', 'a write made during the upgrade is in the index');
is($new->outcome($_), 'error 23505', "refused: $_")
  for q{INSERT INTO t VALUES (1, 5, 'bee')}, q{INSERT INTO t VALUES (3, 5, 'ant')},
  q{INSERT INTO l VALUES (5000, 'sad', NULL)};

$new->sql(<<'SQL');
INSERT INTO t VALUES (1, 6, 'eel'), (3, 7, 'fox');
UPDATE r SET issuer = 'new' WHERE id % 10 = 0;
DELETE FROM l WHERE id % 10 = 0;
CREATE INDEX extra ON l USING global (n);
REINDEX INDEX g;
SQL
$cluster->wait_applied;
is($cluster->faults, '', 'writes and builds leave no faults');

$new->command_checks_all(
	[qw(pg_dump --schema-only postgres)],
	0, [qr/\A(?!.*global_index\.entries)/s],
	[], 'entry tables are still left out of a dump');
$new->sql('DROP TABLE t, r, l, twin.l; DROP TYPE mood');
is($new->sql(q{SELECT count(*) FROM pg_class WHERE relname LIKE 'entries\_%'}),
	0, 'and go with their indexes');

done_testing();
