# pg_upgrade carries over the indexes, their entries and the ownership of the
# shards.  The old coordinator runs the programs in GLOBAL_INDEX_OLD_BINDIR, or
# else those of the new one.
use strict;
use warnings FATAL => 'all';

use File::Basename qw(dirname);
use GlobalIndex::PgUpgrade qw(upgrade_target pg_upgrade_ok);
use GlobalIndex::Specimen qw(specimen definitions states answers_ok);
use Test::More;

my $old_bindir = $ENV{GLOBAL_INDEX_OLD_BINDIR};
my $cluster = specimen(install_path => $old_bindir && dirname($old_bindir));
my $old = $cluster->coordinator;

# Here the index has had to make a B-tree for its row key.
$old->sql(<<'SQL');
CREATE TABLE keyless (id int NOT NULL, s int) PARTITION BY LIST (s);
CREATE TABLE keyless1 PARTITION OF keyless DEFAULT;
CREATE UNIQUE INDEX keyless_id ON keyless USING global (id);
SQL

# Constraints are dumped without their access method.
$old->sql(<<'SQL');
CREATE TABLE keyed (id int PRIMARY KEY, a_ref text UNIQUE, m int) PARTITION BY LIST (m);
CREATE TABLE keyed1 PARTITION OF keyed DEFAULT;
CREATE INDEX keyed_prefix ON keyed USING global (a_ref text_pattern_ops);
INSERT INTO keyed VALUES (1, 'a', 1);
SQL

my $original = definitions($old);
my $members = 'SELECT indexrelid::regclass, id, partition::regclass, epoch, signature
			   FROM global_index.member ORDER BY id';
my $old_members = $old->sql($members);

my $new = upgrade_target($old);

$old->stop;
$cluster->shard(2)->sql(q{INSERT INTO t VALUES (2, 4, 'dog')});
pg_upgrade_ok($old, $new);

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
  q{INSERT INTO l VALUES (5000, 'sad', NULL)}, q{INSERT INTO keyed VALUES (2, 'a', 1)};

$new->sql(<<'SQL');
INSERT INTO t VALUES (1, 6, 'eel'), (3, 7, 'fox');
UPDATE r SET issuer = 'new' WHERE id % 10 = 0;
DELETE FROM l WHERE id % 10 = 0;
CREATE INDEX extra ON l USING global (n);
REINDEX INDEX g;
SQL
$cluster->wait_applied;
is($cluster->faults, '', 'writes and builds leave no faults');

my $btrees = q{SELECT count(*) FROM pg_index WHERE indrelid = 'keyless1'::regclass};
is($new->sql("$btrees; DROP INDEX keyless_id; $btrees"), "1\n0", "a row key's B-tree still belongs to its index");

$new->command_checks_all(
	[qw(pg_dump --schema-only postgres)],
	0, [qr/\A(?!.*global_index\.entries)/s],
	[], 'entry tables are still left out of a dump');
$new->sql('DROP TABLE t, r, l, keyed, twin.l; DROP TYPE mood');
is($new->sql(q{SELECT count(*) FROM pg_class WHERE relname LIKE 'entries\_%'}),
	0, 'and go with their indexes');

done_testing();
