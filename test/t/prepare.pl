# A prepared table beside running transactions, and through crashes and dumps.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Session;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 3, conf => 'client_min_messages = warning');
my $coordinator = $cluster->coordinator;
my $shard = $cluster->shard(2);
my ($ddl, $writer, $other) = map { GlobalIndex::Session->new($coordinator) } 1 .. 3;
my $columns = 's int NOT NULL, id int NOT NULL, k text, n int, note text, live bool';

sub wait_prepared
{
	$cluster->wait_until("(SELECT bool_and(state = 'ready') FROM global_index.preparations)");
	$cluster->wait_ready;
	return;
}

# The statements that attach a table, and fail if they have to read it
sub attach
{
	my ($n) = @_;
	return "SET global_index.test_points = 'build_scan:error';
			ALTER TABLE t ATTACH PARTITION t$n FOR VALUES IN ($n)";
}

sub make_foreign
{
	my ($n, $rows) = @_;

	$shard->sql("CREATE TABLE t$n ($columns, PRIMARY KEY (s, id)); INSERT INTO t$n $rows");
	$cluster->sql("CREATE FOREIGN TABLE t$n ($columns) SERVER shard2");
	return;
}

$cluster->make_t('mixed');
$cluster->sql('CREATE UNIQUE INDEX g ON t USING global (k)');
$cluster->wait_ready;

subtest 'open writers of the table and of a prepared one do not wait for each other' => sub {
	$cluster->sql("CREATE TABLE t4 ($columns, PRIMARY KEY (s, id)); INSERT INTO t4 VALUES (4, 1, 'dog')");
	$writer->sql("BEGIN; INSERT INTO t VALUES (2, 4, 'dog')");
	is($ddl->ask("CALL global_index.prepare_partition('t', 't4')"), '', 'the table is prepared');
	is($other->ask("INSERT INTO t4 VALUES (4, 2, 'dog')"), '', 'and written');
	$other->sql('DELETE FROM t4 WHERE id = 2');
	ok($ddl->start_blocked(attach(4)), 'ATTACH waits for the writer');
	$writer->sql('COMMIT');
	is($ddl->finish, 'error 23505', 'and then sees its key');
	$cluster->sql('DELETE FROM t WHERE id = 4');

	$other->sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
	$cluster->sql("UPDATE t4 SET k = 'eel'");
	is($ddl->ask(attach(4)), '', 'without that it is attached');
	is($other->ask("SELECT k FROM t WHERE k IN ('dog', 'eel'); COMMIT"), 'dog', 'an old snapshot sees its own rows');
};

subtest 'a prepared table is written between DETACH and ATTACH' => sub {
	$cluster->sql("CREATE TABLE t8 ($columns, PRIMARY KEY (s, id))");
	$cluster->sql("CALL global_index.prepare_partition('t', 't8')");
	$ddl->sql('BEGIN; ALTER TABLE t DETACH PARTITION t4');
	ok(!$writer->start_blocked("BEGIN; INSERT INTO t8 VALUES (8, 1, 'ant')"), 'the writer does not wait');
	is($writer->finish, '', 'or fail');
	ok($ddl->start_blocked(attach(8)), 'ATTACH waits for it');
	$writer->sql('COMMIT');
	is($ddl->finish, 'error 23505', 'and sees its key');
	$ddl->sql('ROLLBACK; DROP TABLE t8');
};

subtest 'a direct write that commits during ATTACH counts' => sub {
	my $direct = GlobalIndex::Session->new($shard);

	make_foreign(5, "VALUES (5, 1, 'fox')");
	$cluster->sql("CALL global_index.prepare_partition('t', 't5')");
	$direct->sql("BEGIN; INSERT INTO t5 VALUES (5, 2, 'ant')");
	$ddl->start("SET lock_timeout = '3min'; " . attach(5));
	$shard->wait_until("EXISTS (SELECT FROM pg_locks WHERE relation = 't5'::regclass AND NOT granted)");
	$direct->sql('COMMIT');
	is($ddl->finish, 'error 23505', 'its duplicate is refused');
	$direct->quit;
};

subtest 'a preparation goes on after a crash in the middle of it' => sub {
	make_foreign(6, "SELECT 6, i, 'k' || i FROM generate_series(1, 1500) i");
	$cluster->sql("INSERT INTO t VALUES (1, 5, 'k1400')");
	$shard->sql("INSERT INTO t6 VALUES (6, 0, 'gnu')");

	# The build waits for whoever has locked the table for writing.
	$writer->sql('BEGIN; UPDATE t6 SET n = 0 WHERE false');
	ok($ddl->start_blocked("CALL global_index.prepare_partition('t', 't6')"), 'the call waits');
	is($cluster->sql("SELECT state FROM global_index.preparations WHERE partition_name = 't6'"), 'building', 'and is seen');
	$coordinator->crash;
	$_->quit for $ddl, $writer, $other;
	$shard->sql("UPDATE t6 SET k = 'bee' WHERE id = 0");
	$coordinator->start;
	wait_prepared();

	is($cluster->outcome(attach(6)), 'error 23505', 'ATTACH finds one duplicate');
	$cluster->sql("DELETE FROM t WHERE k = 'k1400'");
	is($cluster->outcome(attach(6)), 'error 23505', 'and the one made meanwhile');
	$cluster->sql("DELETE FROM t WHERE k = 'bee'");
	is($cluster->outcome(attach(6)), '', 'and then no more');
	is($cluster->outcome("INSERT INTO t VALUES (1, 6, 'k1400')"), 'error 23505', 'its keys are taken');
	$cluster->wait_applied;
	is($cluster->faults, '', 'every row has its entry');
};

subtest 'a janitor makes the entries before the command gets to that' => sub {
	my $t20 = q{FROM global_index.preparations WHERE partition_name = 't20'};

	$cluster->sql("CREATE TABLE t20 ($columns)");
	$other->sql(q{SELECT pg_advisory_lock(hashtext('prepare_after_btrees'))});
	$other->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	$ddl->sql(q{SET global_index.test_points = 'prepare_after_btrees:wait'});
	$ddl->start("CALL global_index.prepare_partition('t', 't20')");
	$cluster->wait_until("SELECT last_error ~ 'waits for' OR state = 'ready' $t20");
	$other->sql('COMMIT');
	$cluster->wait_until("SELECT state = 'ready' $t20");
	$other->sql('SELECT pg_advisory_unlock_all()');
	is($ddl->finish, '', 'which ends without a warning');
	$cluster->sql('DROP TABLE t20');
};

subtest 'a dump has the prepared tables, and no preparation' => sub {
	$cluster->sql("CREATE TABLE t7 ($columns); INSERT INTO t7 VALUES (7, 1, 'ant'); CREATE DATABASE restored");
	$cluster->sql("CALL global_index.prepare_partition('t', 't7')");
	command_ok(
		[ 'sh', '-ec', 'pg_dump "$0" | psql -Xq -v ON_ERROR_STOP=1 "$1"',
		  map { $coordinator->connstr($_) } 'postgres', 'restored' ],
		'it is restored');
	is( $coordinator->safe_psql('restored',
			"INSERT INTO t7 VALUES (7, 2, 'ant'); SELECT count(*) FROM t7; TABLE global_index.preparations"),
		2, 'as ordinary tables');
};

subtest 'ATTACH sees what its transaction has written through another foreign table' => sub {
	make_foreign(8, "VALUES (8, 1, 'ibis')");
	$cluster->sql("CALL global_index.prepare_partition('t', 't8');
				   CREATE FOREIGN TABLE alias ($columns) SERVER shard2 OPTIONS (table_name 't8')");
	wait_prepared();

	# The first ATTACH closes the shard, so that the second need not lock it.
	is($ddl->ask(<<~'SQL'), 'error 23505', 'a duplicate is found');
		BEGIN; LOCK t; SAVEPOINT a;
		ALTER TABLE t ATTACH PARTITION t8 FOR VALUES IN (8);
		ROLLBACK TO a; RESET global_index.test_points;
		INSERT INTO alias VALUES (8, 2, 'cat');
		ALTER TABLE t ATTACH PARTITION t8 FOR VALUES IN (8);
		SQL
	$ddl->ask('ROLLBACK');
};

# As pg_upgrade leaves it
subtest 'a local table without its triggers is read after all' => sub {
	$cluster->sql("DELETE FROM t7; DELETE FROM pg_trigger WHERE tgrelid = 't7'::regclass");
	$cluster->sql("INSERT INTO t7 VALUES (7, 1, 'cat')");
	is($cluster->sql("SELECT state FROM global_index.preparations WHERE partition_name = 't7'"), 'lost', 'the view says so');
	is($cluster->outcome('ALTER TABLE t ATTACH PARTITION t7 FOR VALUES IN (7)'), 'error 23505', 'a duplicate is found');
};

subtest 'a preparation does not keep a fenced coordinator active' => sub {
	make_foreign(9, "VALUES (9, 1, 'jay')");
	$cluster->sql('CREATE DATABASE successor');
	command_ok(
		[ 'sh', '-ec', 'pg_dump "$0" | psql -Xq -v ON_ERROR_STOP=1 "$1"',
		  map { $coordinator->connstr($_) } 'postgres', 'successor' ],
		'a dump is restored');
	$coordinator->safe_psql('successor', "SELECT global_index.take_over('g')");
	$cluster->wait_until(
		"(SELECT bool_and(state = 'passive') FROM global_index.watermarks WHERE server_name IS NOT NULL)");

	is($cluster->outcome("CALL global_index.prepare_partition('t', 't9')"), 'error 55000', 'it prepares no more');
	$cluster->sql('ALTER TABLE t ATTACH PARTITION t8 FOR VALUES IN (8)');
	is($cluster->sql("SELECT DISTINCT state FROM global_index.watermarks WHERE partition_name = 't8'"),
		'passive', 'what it attaches is passive');
};

done_testing();
