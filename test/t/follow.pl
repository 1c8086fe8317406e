# The worker following the shards' logs: its rules, direct writes, and the
# crashes of the worker, of a backend and of the coordinator.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Node;
use GlobalIndex::Stage;
use PostgreSQL::Test::Utils;
use Test::More;

# Nothing writes out WAL unless a commit asks for it.
my $stage = GlobalIndex::Stage->new(
	conf => "synchronous_commit = off\nwal_writer_delay = '10s'\nbgwriter_lru_maxpages = 0\nautovacuum = off",
	indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
				CREATE INDEX by_n ON t USING global (n) WITH (direct_writes = accept);
				CHECKPOINT');
my $coordinator = $stage->coordinator;

sub counter
{
	my ($name) = @_;
	return $stage->sql("SELECT $name FROM global_index.indexes WHERE index_name = 'by_k'");
}

subtest 'the log is trimmed' => sub {
	$stage->sql("INSERT INTO t SELECT 2, i, 'bulk' || i FROM generate_series(10001, 10100) i");
	ok($stage->wait_trimmed(2), 'of records that their writer applied');
	is(counter('direct_writes') + counter('repairs'), 0, 'which need no repair');

	$stage->pause_worker;
	$stage->on(2)->sql("UPDATE t SET note = 'other' WHERE id > 10000");
	is($stage->log_size(2), 0, 'a change to another column is not logged');
	$stage->on(2)->sql('DELETE FROM t WHERE id > 10000');
	is($stage->log_size(2), 100, 'others wait for the worker');
	$stage->resume_worker;
	$stage->recovers_ok('which applies and deletes them');
};

subtest 'direct writes reach the index by the watermark' => sub {
	my $counted = counter('direct_writes');

	$stage->on(2)->sql("INSERT INTO t VALUES (2, 10, 'dog'), (2, 11, 'eel'), (2, 12, 'fox');
						UPDATE t SET k = 'gnu' WHERE id = 11; UPDATE t SET id = 13 WHERE id = 12");
	$stage->on(3)->sql("BEGIN; SET LOCAL session_replication_role = replica;
						INSERT INTO t VALUES (3, 14, 'hen'); COMMIT");
	$stage->wait_applied;
	is(join(',', map { $stage->entries($_) } qw(dog eel fox gnu hen)), '10,,13,11,14', 'the entries follow');
	cmp_ok(counter('direct_writes'), '>', $counted, 'the writes are counted');
	is($stage->outcome("INSERT INTO t VALUES (1, 15, 'dog')"), 'error 23505', 'their keys are taken');
};

subtest 'a direct write that breaks uniqueness' => sub {
	$stage->on(3)->sql("INSERT INTO t VALUES (3, 20, 'dog')");
	$stage->wait_applied;
	is($stage->find('dog'), '10 20', 'both rows are found');
	cmp_ok(counter('duplicates'), '>', 0, 'the duplicate is counted');
	like($stage->faults, qr/by_k: \(duplicate/, 'and reported');
	$stage->sql('DELETE FROM t WHERE s = 2 AND id = 10');
	is($stage->outcome("INSERT INTO t VALUES (1, 21, 'dog')"), 'error 23505', 'the second row keeps the key');
	$stage->recovers_ok('and is no duplicate any more');
};

subtest 'a direct write that cannot be indexed' => sub {
	my $huge = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 500) i)";

	$stage->on(2)->sql("INSERT INTO t VALUES (2, 25, $huge), (2, 26, 'small')");
	$stage->wait_until($stage->status('t2', "last_error ~ 'key is too large'"));
	is($stage->find('small'), 26, 'last_error says why, and the partition is asked directly');
	is($stage->outcome("INSERT INTO t VALUES (3, 27, 'small')"), 'error 23505', 'by claims too');
	$stage->sql('DELETE FROM t WHERE s = 2 AND id = 25');
	$stage->recovers_ok('until the row is gone');
};

subtest 'TRUNCATE on a shard' => sub {
	$stage->on(3)->sql("BEGIN; TRUNCATE t; INSERT INTO t VALUES (3, 3, 'cat', 30), (3, 30, 'ibis', 0); COMMIT");
	$stage->wait_applied;
	is(join(',', map { $stage->find($_) } qw(dog hen cat ibis)), ',,3,30', 'only the new rows are found');
	is($stage->outcome("INSERT INTO t VALUES (1, 31, 'hen')"), '', 'the old keys are free');
	$stage->recovers_ok('no old entry is left');
};

subtest 'logical replication into a shard' => sub {
	my ($source, $target) = (GlobalIndex::Node->new('source'), $stage->shard(3));

	$source->init->configure('wal_level = logical')->start;
	$source->sql("
		CREATE TABLE t (s int, id int, k text, PRIMARY KEY (s, id));
		INSERT INTO t VALUES (3, 40, 'jay'), (3, 41, 'kiwi');
		CREATE PUBLICATION feed FOR TABLE t WITH (publish = 'insert, update, delete')");
	$target->sql(sprintf 'CREATE SUBSCRIPTION feed CONNECTION $$%s$$ PUBLICATION feed', $source->connstr('postgres'));
	$source->sql("
		UPDATE t SET k = 'lark' WHERE id = 40; DELETE FROM t WHERE id = 41; INSERT INTO t VALUES (3, 42, 'mole')");
	$stage->on(3)->wait_until('EXISTS (SELECT FROM t WHERE id = 42)');
	$source->sql("UPDATE t SET k = 'newt' WHERE id = 42");
	$stage->on(3)->wait_until("EXISTS (SELECT FROM t WHERE k = 'newt')");
	$stage->wait_applied;
	is(join(',', map { $stage->entries($_) } qw(jay kiwi lark mole newt)), ',,40,,42', 'the entries follow');
	$target->sql('DROP SUBSCRIPTION feed');
};

subtest "direct_writes = 'refuse'" => sub {
	$stage->sql("ALTER INDEX by_k SET (direct_writes = 'refuse')");
	like($stage->on(2)->ask($_), qr/^error (42501|55000)$/, "refuses $_")
	  for "INSERT INTO t VALUES (2, 50, 'orca')", "UPDATE t SET k = 'orca' WHERE id = 2",
	  'DELETE FROM t WHERE id = 2', 'TRUNCATE t';
	is($stage->on(2)->ask("UPDATE t SET note = 'z' WHERE id = 2"), '', 'lets other columns change');
	is($stage->outcome("INSERT INTO t VALUES (2, 50, 'orca'); UPDATE t SET k = 'puma' WHERE k = 'orca';
						TRUNCATE t3; INSERT INTO t VALUES (3, 3, 'cat', 30)"),
		'', 'lets the coordinator write');
	$stage->sql("ALTER INDEX by_k SET (direct_writes = 'accept')");
	is($stage->on(2)->ask('DELETE FROM t WHERE id = 50'), '', 'can be turned off');
	$stage->recovers_ok('the indexes are whole');
};

subtest 'the worker deletes exactly the records that it applied' => sub {
	my $slow = GlobalIndex::Session->new($stage->shard(2));

	$slow->sql("BEGIN; INSERT INTO t VALUES (2, 60, 'quail')");
	$stage->hold('worker_before_commit');
	$stage->on(2)->sql("INSERT INTO t VALUES (2, 61, 'rook')");
	$stage->await('worker_before_commit');
	$slow->sql('COMMIT');
	$stage->release('worker_before_commit');
	$stage->wait_applied;
	is($stage->entries('quail'), 60, 'a lower version that commits later is not lost');
};

subtest 'the worker does not pass a writer that still runs' => sub {
	for my $fails (0, 1)
	{
		my $id = 70 + $fails;
		my $writer = $stage->stop_at('after_shard_commit', "INSERT INTO t VALUES (2, $id, 'seal$id')",
			$fails ? 'after_shard_commit:error' : ());

		# Repair would find neither an entry nor a row, and so nothing to do.
		$stage->on(2)->sql("DELETE FROM t WHERE id = $id") if !$fails;
		$stage->worker_rounds(2);
		cmp_ok($stage->log_size(2), '>=', 2 - $fails, "the row's records stay in the log");
		$stage->release('after_shard_commit');
		is($writer->finish, $fails ? 'error P0001' : '', 'the writer ends');
		$stage->recovers_ok('and then the row is dealt with');
	}
};

subtest 'the worker is terminated' => sub {
	for my $point (qw(worker_before_apply worker_before_commit worker_before_ack))
	{
		$stage->hold($point);
		$stage->on(2)->sql("UPDATE t SET k = '$point' WHERE id = 2");
		$stage->sql(sprintf 'SELECT pg_terminate_backend(%d)', $stage->await($point));
		$stage->release($point);
		$stage->recovers_ok("at $point");
	}
};

subtest 'the worker commits durably before it deletes' => sub {
	for my $point (qw(worker_before_commit worker_before_ack))
	{
		$stage->hold($point);
		$stage->on(2)->sql("UPDATE t SET k = 'at $point' WHERE id = 2");
		$stage->await($point);
		is($stage->log_size(2), 1, "the record is in the log at $point");

		# With the shard away, the entries show what the crash has left.
		$coordinator->crash;
		$stage->shard(2)->stop;
		$coordinator->start;
		is($stage->entries("at $point"), $point =~ /ack/ ? 2 : '', 'the entry survives once it is committed');
		$stage->shard(2)->start;
		$stage->recovers_ok('replay does no harm');
	}
};

subtest "a writer's commit is durable before its records are deleted" => sub {
	$stage->sql("INSERT INTO t VALUES (2, 80, 'toad')");
	$stage->wait_trimmed(2);
	$coordinator->crash;
	$stage->shard(2)->stop;
	$coordinator->start;
	is($stage->entries('toad'), 80, 'even with synchronous_commit off');
	$stage->shard(2)->start;
	$stage->recovers_ok('the indexes are whole');
};

subtest 'a backend is killed between the commits' => sub {
	my $offset = -s $coordinator->logfile;
	my $writer = $stage->stop_at('after_shard_commit', "INSERT INTO t VALUES (2, 90, 'vole')");

	kill 'KILL', $stage->await('after_shard_commit');
	is($writer->finish, 'error lost', 'its client does not learn the outcome');
	$coordinator->wait_for_log(qr/ready to accept connections/, $offset);
	$stage->wait_until('true');

	# These may get the lost transaction's ID, which its stamp must not vouch for.
	$stage->sql('SELECT pg_current_xact_id();' x 5);
	is($stage->find('vole'), 90, 'the row is found at once');
	is($stage->outcome("INSERT INTO t VALUES (3, 91, 'vole')"), 'error 23505', 'and keeps its key');
	$stage->recovers_ok('the indexes recover');
};

subtest 'a shard transaction outlives a crash of the coordinator' => sub {
	my $writer = $stage->stop_at('shard2', "INSERT INTO t VALUES (2, 100, 'wasp', 0, 'linger')");
	my $reader = $stage->session;

	$coordinator->crash;
	$coordinator->start;
	$stage->wait_until($stage->status($_, "state = 'ready'")) for qw(t1 t3);
	$stage->worker_rounds(2);
	is($stage->sql('SELECT ' . $stage->status('t2', 'state')), 'catching_up', 'its partition is not ready');
	is($stage->contacted("SELECT * FROM t WHERE k = 'nobody'"), '{shard2}', 'and is the only one asked');
	ok( $stage->session->ask_until(
			"SET global_index.remote_timeout = '300ms'; INSERT INTO t VALUES (3, 101, 'wasp')", 'error 55P03'),
		'a claim waits for it');

	$reader->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$stage->hold('worker_before_commit');
	$stage->let_go(2);
	$stage->await('worker_before_commit');
	is($stage->find('wasp'), 100, 'the row is found while the log is being drained');
	$stage->release('worker_before_commit');
	$stage->recovers_ok('the partition becomes ready');
	is($stage->find('wasp', $reader), 100, 'but not for a snapshot from before');
	is($reader->sql("SELECT mark(); SELECT FROM t WHERE k = 'nobody'; SELECT contacted()"),
		"\n{shard2}", 'whatever the key');
};

subtest 'no worker slot is free' => sub {
	my $offset = -s $coordinator->logfile;

	$coordinator->configure('max_worker_processes = 1', 'max_logical_replication_workers = 0')->restart;
	$stage->wait_until($stage->status('t2', "last_error ~ 'max_worker_processes'"));
	ok($coordinator->wait_for_log(qr/max_worker_processes/, $offset), 'the view and the log say so');
	is($stage->find('wasp'), 100, 'reads are right');
	is($stage->outcome("INSERT INTO t VALUES (3, 110, 'wasp')"), 'error 23505', 'keys are unique');
	is($stage->outcome("INSERT INTO t VALUES (3, 110, 'yak')"), '', 'writes go on');
	$coordinator->configure('max_worker_processes = 8')->restart;
	$stage->recovers_ok('a worker catches up once there is a slot');
};

done_testing();
