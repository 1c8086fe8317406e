# Commands that lock a whole table, beside its writers and the worker; and those
# that would add more members than the server has room for.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Session;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(
	shards => 0,
	conf => "client_min_messages = warning\nglobal_index.max_members = 16");
my ($ddl, $writer, $other) = map { GlobalIndex::Session->new($cluster->coordinator) } 1 .. 3;

$cluster->sql("SELECT add_shard('shard' || n) FROM generate_series(2, 3) n");
$cluster->make_t('mixed');
$cluster->sql('CREATE UNIQUE INDEX g ON t USING global (k)');
$cluster->wait_ready;

# Leaves the writer where a statement is once it has locked the partition that it
# names.  Core has by then read the partition's bounds, for which it locks t.
sub begin_writing
{
	$writer->sql("BEGIN; INSERT INTO t1 VALUES (1, 0, 'zero'); ROLLBACK");
	$writer->sql('BEGIN; LOCK t1 IN ROW EXCLUSIVE MODE');
	return;
}

for my $command (
	'REINDEX INDEX g', 'REINDEX TABLE CONCURRENTLY t',
	'BEGIN; LOCK t; COMMIT', 'TRUNCATE t')
{
	subtest "a writer that names a partition gets past $command" => sub {
		begin_writing();
		ok($ddl->start_blocked($command), 'the command waits');
		is($writer->ask("DELETE FROM t1 WHERE id > 1; INSERT INTO t1 VALUES (1, 4, 'dog')"), '', 'it writes');
		is($writer->ask("SAVEPOINT s; INSERT INTO t1 VALUES (1, 5, 'dog')"), 'error 23505', 'keys stay unique');
		$writer->sql('ROLLBACK TO s; COMMIT');
		is($ddl->finish, '', 'the command ends');
		is($cluster->faults, '', 'every row has its entry');
	};
}

subtest 'a command that is queued behind a concurrent build shuts the worker out' => sub {
	$ddl->sql("SET global_index.test_points = 'worker_awaited_in_vain:error'");
	for my $build ('REINDEX INDEX CONCURRENTLY g', 'CREATE UNIQUE INDEX CONCURRENTLY g2 ON t USING global (n)')
	{
		begin_writing();
		ok($ddl->start_blocked($build), "$build waits");
		ok($other->start_blocked("ALTER TABLE t ALTER note SET DEFAULT 'x'"), 'the command waits');
		$writer->sql('COMMIT');
		is($ddl->finish, '', 'the build does not wait for the worker');
		is($other->finish, '', 'the command ends');
	}
	$cluster->wait_ready;
	$cluster->sql('DROP INDEX g2');
};

subtest 'max_members' => sub {
	my $columns = 's int NOT NULL, id int NOT NULL, k text, n int, note text, live bool';

	$cluster->sql("CREATE INDEX g$_ ON t USING global (n)") for 2 .. 8;
	$cluster->sql(<<"SQL");
SELECT on_shard('shard2', 'CREATE TABLE t4 ($columns, PRIMARY KEY (s, id))');
CREATE FOREIGN TABLE t4 ($columns) SERVER shard2;
SQL
	for my $sql (
		'CREATE INDEX ON t USING global (n)',
		'CREATE INDEX CONCURRENTLY ON t USING global (n)',
		'ALTER TABLE t ADD UNIQUE (id)',
		'ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4)',
		'CREATE FOREIGN TABLE t5 PARTITION OF t FOR VALUES IN (5) SERVER shard2',
		"CALL global_index.prepare_partition('t', 't4')")
	{
		my (undef, undef, $error) = $cluster->coordinator->psql('postgres', $sql);
		like($error, qr/ERROR: +too many pairs.*HINT: +Raise global_index.max_members/s, "refused: $sql");
	}
	is($cluster->outcome($_), '', "what adds none is not: $_")
	  for 'CREATE TABLE t6 PARTITION OF t FOR VALUES IN (6)', 'REINDEX INDEX g', 'TRUNCATE t',
	  'BEGIN; DROP FOREIGN TABLE t3; ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4); COMMIT';
	$cluster->wait_ready;
	is($cluster->contacted("SELECT * FROM t WHERE k = 'none'"), '{}', 'and all partitions are trusted');
};

done_testing();
