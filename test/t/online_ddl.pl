# DDL beside running transactions, and on shards that are down or restored.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Session;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 3, conf => 'client_min_messages = warning');
my $coordinator = $cluster->coordinator;
my ($ddl, $writer, $other) = map { GlobalIndex::Session->new($coordinator) } 1 .. 3;

# Makes t anew, even if a test has detached t2.
sub make_t
{
	$cluster->sql('DROP FOREIGN TABLE IF EXISTS t2');
	$cluster->make_t('mixed');
	return;
}

sub epochs
{
	return $cluster->sql(
		q{SELECT string_agg(owner_epoch::text, ' ' ORDER BY partition_name)
		  FROM global_index.watermarks});
}

subtest 'a concurrent build waits for a writer, and holds up no other' => sub {
	make_t();
	$writer->sql(q{BEGIN; INSERT INTO t VALUES (1, 4, 'dog'), (2, 5, 'eel')});
	ok($ddl->start_blocked('CREATE UNIQUE INDEX CONCURRENTLY g ON t USING global (k)'),
		'the build waits');
	is($other->ask(q{INSERT INTO t VALUES (1, 6, 'fox'), (2, 7, 'gnu')}), '', 'others write');
	$writer->sql('COMMIT');
	is($ddl->finish, '', 'the build ends');
	is($cluster->contacted(q{SELECT * FROM t WHERE k = 'eel'}), '{shard2}', 'reads are routed');
	is($cluster->faults, '', 'every row has its entry');
};

subtest 'a concurrent rebuild keeps answers and uniqueness' => sub {
	$writer->sql(q{BEGIN; INSERT INTO t VALUES (2, 8, 'hen')});
	ok($ddl->start_blocked('REINDEX INDEX CONCURRENTLY g'), 'the rebuild waits');
	is($other->ask(q{SELECT id FROM t WHERE k = 'bee'}), 2, 'a row is found');
	is($other->ask(q{INSERT INTO t VALUES (3, 9, 'bee')}), 'error 23505', 'its key is taken');
	is($other->ask(q{INSERT INTO t VALUES (3, 9, 'ibis')}), '', 'a new key is free');
	$writer->sql('COMMIT');
	is($ddl->finish, '', 'the rebuild ends');
	is($cluster->faults, '', 'every row has its entry');
};

# REINDEX DATABASE CONCURRENTLY does this to every B-tree of an entry table.
subtest 'a concurrent rebuild of an entry table misses no write' => sub {
	my $table = $cluster->sql('SELECT entry_table FROM global_index.index_partitions');

	$writer->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$ddl->start("REINDEX INDEX CONCURRENTLY ${table}_key");
	$other->wait_until(
		q{EXISTS (SELECT FROM pg_stat_progress_create_index WHERE phase ~ 'old snapshots')});
	$other->sql(q{INSERT INTO t VALUES (1, 30, 'mole')});
	$writer->sql('COMMIT');
	is($ddl->finish, '', 'the rebuild ends');
	is($other->ask(q{SELECT id FROM t WHERE k = 'mole'}), 30, 'a row written meanwhile is found');
	is($other->ask(q{INSERT INTO t VALUES (2, 31, 'mole')}), 'error 23505', 'its key is taken');
	is($cluster->faults, '', 'every row has its entry');
};

subtest 'a concurrent build finds a duplicate that is written behind it' => sub {
	my $builder = GlobalIndex::Session->new($coordinator,
		q{SET global_index.test_points = 'compare_entries_read:wait'});

	$other->sql(q{SELECT pg_advisory_lock(hashtext('compare_entries_read'))});
	ok($builder->start_blocked('CREATE UNIQUE INDEX CONCURRENTLY g2 ON t USING global (n)'),
		'the build is past waiting for writers of the first partition');
	$writer->sql(q{BEGIN; INSERT INTO t1 VALUES (1, 20, 'owl', 30)});
	$other->sql('SELECT pg_advisory_unlock_all()');
	ok($other->wait_until(q{EXISTS (SELECT FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted)}),
		'it waits for the writer');
	$writer->sql('COMMIT');
	is($builder->finish, 'error 23505', 'and then fails');
	$cluster->sql('DROP INDEX g2');
};

subtest 'ATTACH sees the key of a writer that it waited for' => sub {
	$cluster->sql(q{CREATE TABLE t4 (LIKE t1 INCLUDING ALL); INSERT INTO t4 VALUES (4, 1, 'jay')});
	$writer->sql(q{BEGIN; INSERT INTO t3 VALUES (3, 10, 'jay')});
	ok($ddl->start_blocked('ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4)'), 'it waits');
	$writer->sql('COMMIT');
	is($ddl->finish, 'error 23505', 'and finds the duplicate');
};

subtest 'a claim waits for a key in a partition that is emptied or attached' => sub {
	$cluster->sql('TRUNCATE t4');
	for my $case (
		[ 1, 'TRUNCATE t1' ],
		[ 2, q{TRUNCATE t2; INSERT INTO t2 VALUES (2, 2, 'bee')} ],
		[ 4, 'ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4)' ])
	{
		my ($s, $command) = @{$case};

		$ddl->sql("BEGIN; $command; INSERT INTO t$s VALUES ($s, 40, 'new$s')");
		ok($writer->start_blocked("INSERT INTO t3 VALUES (3, 4$s, 'new$s')"), "t$s: it waits");
		$ddl->sql('COMMIT');
		is($writer->finish, 'error 23505', "t$s: and loses");
	}
};

subtest 'a partition is maintained until its detachment is complete' => sub {
	$writer->sql(q{BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t WHERE s = 1});
	ok($ddl->start_blocked('ALTER TABLE t DETACH PARTITION t2 CONCURRENTLY'), 'it waits');
	is($writer->ask(q{SELECT id FROM t WHERE k = 'bee'}), 2, 'an old snapshot has its rows');
	is($other->ask(q{SELECT id FROM t WHERE k = 'bee'}), '', 'a new one has not');
	$writer->sql('COMMIT');
	is($ddl->finish, '', 'it ends');
	is($other->ask(q{INSERT INTO t VALUES (3, 11, 'bee')}), '', 'its keys are free');
};

subtest 'a concurrent drop waits for a writer, and holds up no other' => sub {
	$writer->sql(q{BEGIN; INSERT INTO t3 VALUES (3, 12, 'kiwi')});
	ok($ddl->start_blocked('DROP INDEX CONCURRENTLY g'), 'the drop waits');
	is($other->ask(q{INSERT INTO t VALUES (1, 13, 'lark'); SELECT id FROM t WHERE k = 'cat'}),
		3, 'others write and read');
	$writer->sql('COMMIT');
	is($ddl->finish, '', 'the drop ends');
};

subtest 'interrupted commands can be completed' => sub {
	my $impatient = GlobalIndex::Session->new($coordinator, q{SET lock_timeout = '50ms'});

	make_t();
	$cluster->sql('CREATE INDEX g ON t USING global (k)');
	$writer->sql('BEGIN; SELECT FROM t WHERE s = 1');
	is($impatient->ask('DROP INDEX CONCURRENTLY g'), 'error 55P03', 'a drop times out');
	is($impatient->ask('ALTER TABLE t DETACH PARTITION t1 CONCURRENTLY'),
		'error 55P03', 'and so does a detach');
	$writer->sql('COMMIT');
	is($ddl->ask(q{DROP INDEX CONCURRENTLY g; CREATE UNIQUE INDEX g ON t USING global (k);
				   INSERT INTO t1 VALUES (1, 4, 'dog')}), '', 'the index is made again');
	is($cluster->faults, '', 'and covers the partition');
	is($ddl->ask(q{ALTER TABLE t DETACH PARTITION t1 FINALIZE; DROP TABLE t1;
				   INSERT INTO t VALUES (2, 4, 'dog')}), '', 'until that has left');
};

subtest 'a build shows its progress' => sub {
	my $builder = GlobalIndex::Session->new($coordinator,
		q{SET global_index.test_points = 'build_sort:wait'});

	$other->sql(q{SELECT pg_advisory_lock(hashtext('build_sort'))});
	$builder->start('CREATE INDEX g2 ON t USING global (n)');
	$other->wait_until(q{EXISTS (SELECT FROM pg_locks WHERE objid = hashtext('build_sort')::oid AND NOT granted)});
	like($other->sql('SELECT relid::regclass, partitions_done, phase FROM pg_stat_progress_create_index'),
		qr/^t\|2\|building index: sort/, 'table, partitions and phase');
	$other->sql('SELECT pg_advisory_unlock_all()');
	is($builder->finish, '', 'the build ends');
};

subtest 'generated columns' => sub {
	plan skip_all => 'SET EXPRESSION is new in 17'
	  if $cluster->sql('SHOW server_version_num') < 170_000;
	$cluster->sql(
		q{CREATE TABLE gen (id int PRIMARY KEY, m int GENERATED ALWAYS AS (id * 2) STORED)
			PARTITION BY RANGE (id);
		  CREATE TABLE gen1 PARTITION OF gen DEFAULT;
		  INSERT INTO gen VALUES (1), (2);
		  CREATE UNIQUE INDEX ON gen USING global (m)});
	for my $table (qw(gen gen1))
	{
		my $alter = "ALTER TABLE $table ALTER m SET EXPRESSION AS";

		is($ddl->ask("$alter (0)"), 'error 23505', "a new expression on $table is checked");
		is($ddl->ask("$alter (id * length('$table')); SELECT faults()"), '', 'and indexed');
	}
	$cluster->sql('DROP TABLE gen');
};

subtest 'an index becomes synchronous only after its async writers' => sub {
	make_t();
	$cluster->sql('CREATE INDEX g ON t USING global (k) WITH (mode = async)');
	$writer->sql(q{BEGIN; INSERT INTO t VALUES (2, 4, 'dog')});
	ok($ddl->start_blocked('ALTER INDEX g SET (mode = sync)'), 'it waits');
	is($other->ask(q{INSERT INTO t VALUES (3, 5, 'dog')}), '', 'others write');
	$writer->sql('COMMIT');
	is($ddl->finish, '', 'it ends');
	is($other->ask(q{SELECT count(*) FROM t WHERE k = 'dog'}), 2, 'the answer is exact at once');
	$cluster->wait_ready;
	is($cluster->faults, '', 'every row has its entry');
};

subtest 'commands under a load of writers' => sub {
	my $script = PostgreSQL::Test::Utils::tempdir() . '/write.sql';

	make_t();
	$cluster->sql(
		q{INSERT INTO t SELECT i % 3 + 1, i, 'k' || i, i FROM generate_series(10, 609) i;
		  CREATE SEQUENCE writes});
	append_to_file(
		$script, <<~'SQL');
		\set id random(10, 609)
		\set s :id % 3 + 1
		SELECT nextval('writes') AS w \gset
		UPDATE t SET k = 'w' || :w, n = :w WHERE s = :s AND id = :id;
		INSERT INTO t VALUES (:s, 1000 + :w, 'new' || :w, :w);
		SELECT 1 / count(*) FROM t WHERE k = 'new' || :w;
		DELETE FROM t WHERE s = :s AND id = 1000 + :w AND id % 2 = 0;
		SQL
	my $load = IPC::Run::start(
		[ qw(pgbench -n -c 3 -T 600 --max-tries 20 -f), $script, $coordinator->connstr('postgres') ],
		'>&', \my $output);

	for my $command (
		'CREATE UNIQUE INDEX CONCURRENTLY g ON t USING global (k)',
		'CREATE INDEX CONCURRENTLY g2 ON t USING global (n) WITH (mode = async)',
		'REINDEX INDEX CONCURRENTLY g',
		'ALTER INDEX g2 SET (mode = sync)',
		'ALTER INDEX g2 SET (mode = async)',
		'CREATE INDEX g3 ON t USING global (note, k)',
		'DROP INDEX CONCURRENTLY g3')
	{
		my $writes = $other->sql('SELECT last_value FROM writes');

		$other->wait_until("SELECT last_value > $writes + 10 FROM writes");
		is($ddl->ask($command), '', $command);
	}
	$load->kill_kill;
	unlike($output, qr/error/i, 'no writer failed or missed its row');
	$cluster->wait_applied;
	is($cluster->faults, '', 'every row has its entry');
};

subtest 'a shard that is restored to an earlier point gets a new epoch' => sub {
	my $shard = $cluster->shard(3);

	make_t();
	$cluster->sql('CREATE UNIQUE INDEX g ON t USING global (k)');
	$cluster->wait_applied;
	$shard->backup('early');
	$cluster->sql(q{UPDATE t SET k = 'dog' WHERE k = 'cat'});
	$cluster->wait_applied;
	is(epochs(), '1 1 1', 'the first epoch');

	$shard->stop;
	rename $shard->data_dir, $shard->basedir . '/late' or BAIL_OUT("rename: $!");
	rename $shard->backup_dir . '/early', $shard->data_dir or BAIL_OUT("rename: $!");
	$shard->start;
	$cluster->wait_applied;
	is(epochs(), '1 1 2', 'only that partition has another');
	is($cluster->sql(q{SELECT k FROM t WHERE k IN ('cat', 'dog')}), 'cat', 'the old row is back');
};

subtest 'a shard that is down or locked fails a build, and nothing else' => sub {
	my $holder = GlobalIndex::Session->new($cluster->shard(3));

	$holder->sql('BEGIN; LOCK t IN ROW EXCLUSIVE MODE');
	is($ddl->ask(q{SET statement_timeout = '200ms'; CREATE INDEX g2 ON t USING global (n);
				   RESET statement_timeout}), 'error 57014', 'a build that waits can be cancelled');
	$holder->quit;

	$cluster->shard(2)->stop('immediate');
	is($ddl->ask('CREATE INDEX g2 ON t USING global (n)'), 'error 08001', 'no build');
	is($ddl->ask('ALTER TABLE t DETACH PARTITION t2'), '', 'DETACH works');
	is($ddl->ask(q{INSERT INTO t VALUES (3, 4, 'bee')}), '', 'and frees the keys');
	is($ddl->ask('DROP INDEX g'), '', 'DROP INDEX works');
	$cluster->shard(2)->start;
	ok($_->wait_until('NOT EXISTS (SELECT FROM pg_trigger)'), $_->name . ' is cleared')
	  for $cluster->shards;
};

subtest 'a build under an old snapshot revives a capture that is half removed' => sub {
	my $shard = $cluster->shard(2);
	my $reader = GlobalIndex::Session->new($shard);

	make_t();
	$cluster->sql(
		q{CREATE INDEX g ON t USING global (k);
		  CREATE FOREIGN TABLE x.aside () SERVER shard2
			OPTIONS (schema_name 'public', table_name 't')});
	$reader->sql('BEGIN; TABLE t');
	$ddl->sql('BEGIN; TABLE x.aside');
	$cluster->sql('DROP INDEX g');
	$shard->wait_until(q{EXISTS (SELECT FROM pg_description WHERE description ~ '"retired"')});
	$ddl->sql(q{INSERT INTO t VALUES (2, 4, 'dog'); CREATE UNIQUE INDEX g ON t USING global (k)});
	is($ddl->ask(q{INSERT INTO t VALUES (2, 5, 'ant')}), 'error 23505', 'writes are checked');
	$ddl->sql('ROLLBACK');
};

my $waiter = q{EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)};
my $swept = 'NOT EXISTS (SELECT FROM global_index.leftover)';

subtest 'a sweep spares a capture that another partition has taken over' => sub {
	$cluster->sql(
		q{ALTER SYSTEM SET global_index.test_points = 'before_capture_removal:wait';
		  SELECT pg_reload_conf()});
	$cluster->sql('CREATE UNIQUE INDEX g ON t USING global (k)');
	$cluster->wait_applied;

	# A janitor that is under way may lack the setting, or stop with a lock on t.
	$other->wait_until($swept);
	$other->sql(q{SELECT pg_advisory_lock(hashtext('before_capture_removal'))});
	$cluster->sql('DROP FOREIGN TABLE t3');
	$other->wait_until($waiter);
	$cluster->sql(
		q{CREATE FOREIGN TABLE t3 PARTITION OF t FOR VALUES IN (3) SERVER shard3
			OPTIONS (table_name 't')});

	my $epochs = epochs();
	$other->sql('SELECT pg_advisory_unlock_all()');
	$other->wait_until($swept);
	$cluster->wait_applied;
	is(epochs(), $epochs, 'the new partition never lost its log');
};

subtest 'a TRUNCATE from logical replication frees the keys' => sub {
	my $publisher = $cluster->shard(1);
	my $conninfo = $publisher->connstr . ' dbname=postgres';

	$publisher->sql(
		q{CREATE TABLE r (id int PRIMARY KEY, k text); CREATE PUBLICATION p FOR TABLE r});
	$cluster->sql(
		qq{CREATE TABLE r (id int PRIMARY KEY, k text) PARTITION BY RANGE (id);
		   CREATE TABLE r1 PARTITION OF r DEFAULT;
		   INSERT INTO r VALUES (1, 'ant');
		   CREATE UNIQUE INDEX ON r USING global (k);
		   CREATE SUBSCRIPTION s CONNECTION '$conninfo' PUBLICATION p WITH (copy_data = false)});
	$publisher->sql('TRUNCATE r');
	$cluster->wait_until('NOT EXISTS (SELECT FROM r1)');
	is($cluster->faults, '', 'no entry is left');
};

subtest 'DROP EXTENSION waits for a sweep, and leaves nothing' => sub {
	$other->wait_until($swept);
	$other->sql(q{SELECT pg_advisory_lock(hashtext('before_capture_removal'))});
	$cluster->sql('DROP INDEX g');
	$other->wait_until($waiter);
	$ddl->sql(q{SET global_index.test_points = ''; SET client_min_messages = warning});
	ok($ddl->start_blocked('DROP EXTENSION global_index CASCADE'), 'it waits');
	$other->sql('SELECT pg_advisory_unlock_all()');
	is($ddl->finish, '', 'it ends');
	is($_->sql(q{SELECT nspname FROM pg_namespace WHERE nspname ~ '^global_index_shard'}), '', $_->name . ' is cleared')
	  for $cluster->shards;
};

done_testing();
