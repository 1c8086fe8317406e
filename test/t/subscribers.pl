# Logical decoding on a shard sees nothing of ours, and what that costs in a crash.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use PostgreSQL::Test::Utils;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	shard_conf => 'wal_level = logical',
	indexes => "CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
				CREATE INDEX by_n ON t USING global (n) WITH (mode = 'async')");
my $source = $stage->shard(1);
my $target = $stage->shard(2);

sub epoch
{
	return $stage->sql('SELECT ' . $stage->status('t1', 'owner_epoch'));
}

sub persistence
{
	return $source->sql(<<~'SQL');
		SELECT string_agg(relname || ' ' || relpersistence::text, ', ' ORDER BY relname) FROM pg_class
		WHERE relnamespace::regnamespace::text ~ '^global_index_shard_.{16}$' AND relkind IN ('r', 'S')
		SQL
}

# Makes a database with the source's schema as it is now, and subscribes there.
sub subscribe
{
	my ($name) = @_;
	my ($schema) = run_command(
		[ qw(pg_dump --schema-only --no-publications), '--dbname=' . $source->connstr('postgres') ]);

	$target->sql("CREATE DATABASE $name");
	$target->safe_psql($name, $schema);
	$target->safe_psql($name,
		sprintf 'CREATE SUBSCRIPTION %s CONNECTION $$%s$$ PUBLICATION everything', $name, $source->connstr('postgres'));
	return $target->poll_query_until($name, q{SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel});
}

sub decode
{
	my ($slot, @options) = @_;
	my $end = $source->sql('SELECT pg_current_wal_lsn()');
	my ($stream, $error) = run_command(
		[
			'pg_recvlogical', '--dbname=' . $source->connstr('postgres'), "--slot=$slot",
			qw(--start --no-loop --file=-), "--endpos=$end", map { "--option=$_" } @options
		]);

	return $stream . $error;
}

subtest 'a publication of all tables' => sub {
	$source->sql('CREATE PUBLICATION everything FOR ALL TABLES');
	is($source->sql('SELECT schemaname FROM pg_publication_tables') =~ /global_index/ ? 'ours' : '',
		'', 'has none of ours from the start');
	$source->sql("SELECT pg_create_logical_replication_slot('$_', '$_')") for qw(pgoutput test_decoding);
	subscribe('from_dump');

	$stage->sql('DROP INDEX by_k, by_n');
	$source->wait_until(q{NOT EXISTS (SELECT FROM pg_namespace WHERE nspname ~ '^global_index_shard_.{16}$')});
	subscribe('before_index');
	$stage->sql(<<~'SQL');
		CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
		CREATE INDEX by_n ON t USING global (n) WITH (mode = 'async');
		CREATE INDEX on_the_shard ON t USING global (id) WITH (direct_writes = accept, servers = 'shard1')
		SQL
	$stage->sql($_) for q{INSERT INTO t VALUES (1, 4, 'dog', 40), (1, 5, 'eel', 50)},
	  q{UPDATE t SET k = 'dove' WHERE k = 'dog'}, q{DELETE FROM t WHERE k = 'eel'};
	$stage->wait_trimmed;

	for my $name (qw(from_dump before_index))
	{
		$source->wait_for_catchup($name);
		is($target->safe_psql($name, 'SELECT k FROM t ORDER BY id'), "ant\ndove", "is followed by a subscriber: $name");
		$target->safe_psql($name, "DROP SUBSCRIPTION $name");
	}

	my $stream = decode('pgoutput', 'proto_version=1', 'publication_names=everything');

	ok($stream =~ /dove/ && $stream !~ /global_index/, "pgoutput's stream has only the user's changes");
	is( join(', ', decode('test_decoding') =~ /^table ([\w.]+: \w+)/mg),
		'public.t: INSERT, public.t: INSERT, public.t: UPDATE, public.t: DELETE',
		'and so has that of a plug-in that knows no publications');
	$stage->sql('DROP INDEX on_the_shard');
	$source->wait_until(q{NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)});
	$source->sql('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots; DROP PUBLICATION everything');
};

subtest 'a crash loses the log' => sub {
	my $epoch = epoch();

	$source->restart;
	$stage->recovers_ok('a clean restart does not');
	is(epoch(), $epoch, 'and needs no reconciliation');

	$stage->pause_worker;
	$stage->half_commit(q{INSERT INTO t VALUES (1, 6, 'fox', 60)});
	$source->sql(q{INSERT INTO t VALUES (1, 7, 'gnu', 70)});
	$source->sql(qq{BEGIN; INSERT INTO t VALUES (1, $_, 'late$_', ${_}0); PREPARE TRANSACTION '$_'}) for 8, 9;
	$source->crash;
	$source->start;
	is($stage->outcome(q{INSERT INTO t VALUES (2, 6, 'fox')}), 'error 23505', 'no key is given twice');
	$stage->resume_worker;
	$stage->recovers_ok('the partition is reconciled');
	is($stage->entries('fox') . $stage->entries('gnu'), '67', 'with the changes that were waiting');

	for my $id (8, 9)
	{
		$source->sql("COMMIT PREPARED '$id'");
		$stage->wait_applied;
		is($stage->entries("late$id") . $stage->sql("SELECT id FROM t WHERE n = ${id}0"),
			$id x 2, 'and those of a transaction that was prepared');
	}
};

subtest 'the log is unlogged only while it could be decoded' => sub {
	my $epoch = epoch();
	my $is_logged = q{SELECT relpersistence = 'p' FROM pg_class WHERE relname = 'log'};

	is(persistence(), 'lease p, log u, log_version_seq p, recall p, state u', 'with wal_level = logical');
	$source->configure('wal_level = replica')->restart;
	$stage->wait_until($is_logged, 1);
	is(persistence(), 'lease p, log p, log_version_seq p, recall p, state p', 'and not otherwise');

	$stage->pause_worker;
	$source->sql(q{INSERT INTO t VALUES (1, 10, 'hen', 100)});
	$source->crash;
	$source->start;
	$stage->resume_worker;
	$stage->recovers_ok('when it survives a crash');

	$source->configure('wal_level = logical')->restart;
	$stage->wait_until("NOT ($is_logged)", 1);
	$stage->recovers_ok('a change of the setting is followed');
	is(epoch(), $epoch, 'and none of that needs a reconciliation');
};

done_testing();
