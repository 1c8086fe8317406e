# pg_dump and pg_restore: definitions survive, the copy is passive, and
# take_over makes it the owner.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Specimen qw(specimen definitions states answers_ok);
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = specimen();
my $owner = $cluster->coordinator;
my $original = definitions($owner);
my $folder = PostgreSQL::Test::Utils::tempdir;

my $list_splits = 'SELECT * FROM global_index.list_splits() ORDER BY 1';
my $splits = $owner->sql($list_splits);

like($splits, qr/Hot/, 'a key is split');
unlike($original, qr/Hot/, 'but is no part of the definition');

# Neither side of a dump needs the shards.
$_->stop for $cluster->shards;
$owner->command_ok([ 'pg_dump', '--no-sync', "--format=$_", "--file=$folder/$_", 'postgres' ],
	"$_ dump with the shards down")
  for qw(plain custom);
unlike(slurp_file("$folder/plain"), qr/^(CREATE|ALTER|GRANT|COPY|SELECT pg_catalog.setval).*global_index\.(?!dumped_splits)/m,
	'of the extension, only split keys are dumped');

$owner->sql('CREATE ROLE analyst LOGIN IN ROLE pg_read_all_data');
$owner->command_ok([ qw(pg_dump --no-sync --username=analyst), "--file=$folder/analyst", 'postgres' ],
	'pg_read_all_data is enough for a dump');
unlike(slurp_file("$folder/analyst"), qr/^public\.r\tr_issuer/m, 'which has no split keys');
like(slurp_file("$folder/plain"), qr/^public\.r\tr_issuer\t.*Hot/m, 'unlike that of the owner');
$owner->command_like([qw(pg_dump --no-sync --inserts --schema=public --extension=global_index postgres)],
	qr/^INSERT INTO global_index.dumped_splits .*Hot/m, 'also as statements, and of one schema');

# The arguments after the expected messages are commands that each restore a part.
sub restore
{
	my ($name, $errors, @commands) = @_;
	my $node = GlobalIndex::Node->new($name);

	$node->init->configure("shared_preload_libraries = 'global_index'",
		"search_path = 'public, regress'")->start;
	$node->command_checks_all([ @$_, '--dbname=postgres' ], 0, [], [$errors],
		"$name: restore with the shards down")
	  for @commands;
	is(definitions($node), $original, "$name: the definitions are the same");
	is($node->sql($list_splits), $splits, "$name: and so are the split keys");
	is(states($node, 'g'), 't1 ready, t2 passive, t3 passive', "$name: shards are passive");
	is(states($node, 'l_mood'), 'l1 ready, l20 ready, l21 ready', "$name: local tables are ready");
	is($node->sql(q{SELECT count(*) FROM global_index.locate('g', 'ant')}),
		1, "$name: local rows have entries");
	is($node->sql(q{SELECT count(*) FROM global_index.verify('l_mood')}), 0, "$name: no faults");
	is($node->outcome(q{INSERT INTO l VALUES (5000, 'sad', NULL)}),
		'error 23505', "$name: a local index is unique at once");
	return $node;
}

my @pg_restore = ('pg_restore', "$folder/custom");
my $nothing = qr/\A\z/;
my $keys_come_later = qr/\A(?:WARNING: .* without its split keys\nDETAIL: .*\nHINT: .*\n)*\z/;

restore('plain', $nothing, [ qw(psql -Xq -v ON_ERROR_STOP=1), "--file=$folder/plain" ])->stop;
restore('single', $nothing, [ @pg_restore, '--single-transaction' ])->stop;

# The order that a parallel restore may chance upon: indexes before rows.
restore('data_last', $keys_come_later, [ @pg_restore, '--schema-only' ], [ @pg_restore, '--data-only' ])->stop;

my $copy = restore('parallel', $keys_come_later, [ @pg_restore, '--jobs=4' ]);

# Without the owner, whatever changes on a shard is the copy's doing.
sub shard_transactions
{
	return join ' ', map { $_->sql('SELECT pg_current_snapshot()') } $cluster->shards;
}

$owner->stop;
$_->start for $cluster->shards;
my $untouched = shard_transactions();

answers_ok($copy, 'a passive copy answers correctly');
$cluster->set_coordinator($copy);
is($cluster->contacted(q{SELECT * FROM t WHERE k = 'nobody'}),
	'{shard2,shard3}', 'and asks every shard');

my (undef, undef, $error) = $copy->psql('postgres', q{INSERT INTO t VALUES (1, 4, 'dog')});
like($error, qr/ERROR: .*HINT: .*take_over/s, 'a write that needs a unique check is refused');
is($copy->outcome(q{SELECT same('UPDATE t SET live = true WHERE s = 1')}),
	'changed 1', 'one that needs none is not');

$copy->sql(<<'SQL');
REINDEX INDEX g;
REINDEX INDEX r_issuer;
ALTER INDEX g SET (direct_writes = refuse);
ALTER INDEX g SET (direct_writes = accept);
CREATE INDEX extra ON t USING global (note);
DROP INDEX extra;
SELECT global_index.cleanup('shard2');
SELECT * FROM global_index.indexes, global_index.index_partitions;
SQL
$cluster->wait_until('NOT EXISTS (TABLE global_index.leftover)');
is(states($copy, 'g'), 't1 ready, t2 passive, t3 passive', 'DDL leaves the copy passive');
is(shard_transactions(), $untouched, 'and nothing was written on a shard');

is($copy->outcome(q{WITH i AS (INSERT INTO t2 VALUES (2, 4, 'cat')) DELETE FROM twin.t WHERE false}),
	'error 55000', 'an INSERT in the WITH clause of a DELETE is refused');
is($copy->outcome(q{WITH d AS (DELETE FROM t2 WHERE id < 0) SELECT}), '', 'a DELETE in a WITH clause is not');

# The owner goes on meanwhile.
$owner->start;
$cluster->set_coordinator($owner)->sql('CALL wait_ready()');
$owner->sql(q{INSERT INTO t VALUES (2, 5, 'eel')});
is($cluster->contacted(q{SELECT * FROM t WHERE k = 'eel'}), '{shard2}', 'the owner still routes');

# The index servers have restarted too, and are not read until they are checked.
$owner->wait_until(q{SELECT count(*) = 0 FROM global_index.locate('r_issuer', 'nobody')});
is($cluster->faults, '', 'and has no faults');
is($copy->sql(q{SELECT id FROM t WHERE k = 'eel'}), 5, 'the copy sees what the owner wrote');

$cluster->set_coordinator($copy);
$copy->sql(q{SELECT global_index.take_over('g'); SELECT global_index.take_over('r_issuer')});
$cluster->wait_applied;
answers_ok($copy, 'the new owner answers correctly');
is($cluster->contacted(q{SELECT * FROM t WHERE k = 'eel'}), '{shard2}', 'routes');
is($copy->outcome(q{INSERT INTO t VALUES (3, 6, 'eel')}), 'error 23505', 'refuses a duplicate');
is($copy->outcome(q{INSERT INTO t VALUES (3, 6, 'fox')}), '', 'accepts a new key');
is( $copy->sql(
		q{SELECT count(DISTINCT index_partition) FROM global_index.locate('r_issuer', 'O''Hot, "Ltd"')}),
	3,
	'keeps the hot key split');
is($cluster->faults, '', 'and has no faults');

# The old owner is fenced from the first moment, not once it has noticed.
isnt($owner->outcome(q{INSERT INTO t VALUES (2, 7, 'fox')}), '', 'the old owner cannot write');
$owner->wait_until(
	q{SELECT count(*) = 6 FROM global_index.watermarks WHERE state = 'passive'});
is($owner->sql(q{SELECT id FROM t WHERE k = 'fox'}), 6, 'but reads what the new one wrote');

# Removing a copy removes nothing of the owner's.
$owner->sql('DROP EXTENSION global_index CASCADE');
$cluster->shard(2)->sql(q{INSERT INTO t VALUES (2, 8, 'gnu'); INSERT INTO r VALUES (2, 200, 'new')});
$cluster->wait_applied;
is($cluster->contacted(q{SELECT * FROM t WHERE k = 'gnu'}), '{shard2}', 'the owner outlives a copy');
is($cluster->faults, '', 'with no faults');

# A shard's dump has its capture and log, which are no use without the original.
my $restored = $cluster->add_server('restored');

$cluster->shard(2)->command_ok([ qw(pg_dump --no-sync), "--file=$folder/shard", 'postgres' ],
	'a shard is dumped');
$copy->sql(q{INSERT INTO t VALUES (2, 9, 'hen')});
$restored->sql(slurp_file("$folder/shard"));
$copy->sql(sprintf q{ALTER SERVER shard2 OPTIONS (SET port '%d')}, $restored->port);
$cluster->wait_applied;
is($copy->outcome(q{INSERT INTO t VALUES (3, 9, 'hen')}), '', 'a key that its dump lacks is free');
is($copy->outcome(q{INSERT INTO t VALUES (3, 10, 'gnu')}), 'error 23505', 'and the others are not');
is($cluster->faults, '', 'a restored shard leaves no faults');

done_testing();
