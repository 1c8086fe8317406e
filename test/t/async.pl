# Asynchronous indexes: how stale an answer may be, and how to wait for more.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	indexes => "CREATE INDEX by_k ON t USING global (k) INCLUDE (n) WITH (mode = 'async', max_staleness = '1h', direct_writes = accept)");

# What a new session gets for a key, which no write of its own can influence.
sub read_with
{
	my ($settings, $key) = @_;
	return $stage->session->ask("$settings; SELECT id FROM t WHERE k = '$key'");
}

sub wait_for_lag
{
	my ($lag) = @_;
	return $stage->wait_until($stage->status('t2', "lag > '$lag'"));
}

subtest 'the worker is the only writer' => sub {
	$stage->pause_worker;
	$stage->session->sql("INSERT INTO t VALUES (2, 10, 'dog'); UPDATE t SET k = 'eel' WHERE k = 'bee'");
	is(join(',', map { $stage->entries($_) } qw(dog eel bee)), ',,2', 'a write leaves the entries alone');
	is(read_with('', 'dog'), '', 'a read may be stale within max_staleness');
	is($stage->session->sql("SELECT * FROM t WHERE k = 'bee'"), '', 'but a fetched row has to match');
	like($stage->session->sql("EXPLAIN ANALYZE SELECT id FROM t WHERE k = 'dog'"), qr/Lag/i, 'EXPLAIN gives the lag');
};

subtest 'who never relies on it' => sub {
	is(read_with('SET global_index.max_staleness = 0', 'dog'), 10, 'a session that asks for exact answers');
	is(read_with('BEGIN ISOLATION LEVEL SERIALIZABLE', 'dog'), 10, 'a serializable transaction');
	is($stage->session->sql($_), 10, $_)
	  for "SELECT id FROM t WHERE k = 'dog' FOR UPDATE", "UPDATE t SET note = 'z' WHERE k = 'dog' RETURNING id",
	  "BEGIN; DELETE FROM t WHERE k = 'dog' RETURNING id; ROLLBACK",
	  "BEGIN; INSERT INTO t SELECT 3, id FROM t WHERE k = 'dog' RETURNING id; ROLLBACK";
	is($stage->session->sql("
		PREPARE q AS SELECT id FROM t WHERE k = 'dog'; EXECUTE q;
		BEGIN ISOLATION LEVEL SERIALIZABLE; EXECUTE q"), 10, 'a plan that was made before the transaction');
};

subtest 'on_stale' => sub {
	my $strict = "SET global_index.max_staleness = '50ms'; SET global_index.on_stale";

	wait_for_lag('50ms');
	is(read_with("$strict = fallback", 'dog'), 10, 'fallback asks the partition');
	like(read_with("$strict = stale", 'dog'), qr/^WARNING:  \w{5}$/, 'stale answers, and warns');
	is(read_with("$strict = error", 'dog'), 'error 55000', 'error fails');
	is(read_with("$strict = wait; SET statement_timeout = '200ms'", 'dog'), 'error 57014', 'wait can be cancelled');

	my $reader = $stage->session;
	my $pid = $reader->sql('SELECT pg_backend_pid()');
	$reader->start("$strict = wait; SELECT id FROM t WHERE k = 'dog'");
	$stage->wait_until("SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = $pid");
	$stage->resume_worker;
	is($reader->finish, 10, 'and ends with a fresh answer');
};

subtest "the index's own options" => sub {
	$stage->sql("ALTER INDEX by_k SET (max_staleness = '50ms', on_stale = 'error')");
	$stage->pause_worker;
	wait_for_lag('50ms');
	is(read_with('', 'dog'), 'error 55000', 'apply by default');
	is(read_with("SET global_index.max_staleness = '1h'", 'dog'), 10, "and yield to the session's");
	$stage->resume_worker;
	$stage->sql("ALTER INDEX by_k SET (max_staleness = '1h', on_stale = 'fallback')");
};

subtest 'a session reads its own writes' => sub {
	my $session = $stage->session;

	$stage->pause_worker;
	$session->sql("BEGIN; INSERT INTO t VALUES (2, 20, 'fox'); DELETE FROM t WHERE s = 2 AND id = 10");
	is($stage->find('fox', $session) . ',' . $stage->find('dog', $session), '20,', 'before the commit');
	$session->sql('COMMIT');
	is($stage->find('fox', $session) . ',' . $stage->find('dog', $session), '20,', 'and after it');
	is($session->sql("SELECT mark(); SELECT FROM t WHERE k = 'nobody'; SELECT contacted()"),
		"\n{shard2}", 'by asking only the partition that it wrote');
	$stage->resume_worker;
	$stage->wait_applied;
	is($session->sql("SELECT mark(); SELECT FROM t WHERE k = 'nobody'; SELECT contacted()"),
		"\n{}", 'until the worker has caught up');
};

subtest 'watermark, token and wait_for' => sub {
	my $old = $stage->session;

	$stage->pause_worker;
	my $before = $stage->sql('SELECT clock_timestamp()');
	$stage->on(3)->sql("INSERT INTO t VALUES (3, 30, 'gnu')");
	my $token = $stage->sql('SELECT global_index.token()');
	my $passed = "SELECT global_index.watermark('by_k') > '$before'";

	is($stage->sql($passed), 'f', 'the watermark stays before an unapplied commit');
	is($stage->sql("SELECT global_index.wait_for('by_k', '$token', '50ms')"), 'f', 'wait_for times out');
	$old->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$stage->resume_worker;
	is($stage->sql("SELECT global_index.wait_for('by_k', '$token', '1min')"), 't', 'or succeeds');
	is($stage->sql($passed), 't', 'the watermark has passed');
	is(read_with('', 'gnu'), 30, 'and the row is found');
	isnt($old->sql($passed), 't', 'an older snapshot has an older watermark');
	is($old->sql("SET global_index.max_staleness = '1ms'; SELECT id FROM t WHERE k = 'gnu'"),
		30, 'by which its reads are judged');
	like($stage->outcome("SELECT global_index.wait_for('by_k', 'nonsense')"), qr/^error 22/, 'a bad token is refused');
};

subtest 'replay never puts back an older entry' => sub {
	$stage->hold('worker_before_ack');
	$stage->on(2)->sql("BEGIN; INSERT INTO t VALUES (2, 40, 'hen'), (2, 41, 'ibis');
						UPDATE t SET k = 'jay' WHERE id = 40; DELETE FROM t WHERE id = 41; COMMIT");
	$stage->sql(sprintf 'SELECT pg_terminate_backend(%d)', $stage->await('worker_before_ack'));
	$stage->on(2)->sql("UPDATE t SET k = 'kiwi', id = 42 WHERE id = 40");
	$stage->release('worker_before_ack');
	$stage->wait_applied;
	is(join(',', map { $stage->entries($_) } qw(hen ibis jay kiwi)), ',,,42', 'the last change wins');
};

subtest 'a backlog of several batches' => sub {
	$stage->sql('ALTER INDEX by_k SET (max_backlog = 100)');
	$stage->wait_trimmed;
	$stage->hold('worker_before_commit');
	$stage->on(2)->sql("INSERT INTO t SELECT 2, i, 'bulk' FROM generate_series(10001, 22000) i");
	$stage->await('worker_before_commit');
	cmp_ok($stage->sql('SELECT ' . $stage->status('t2', 'backlog')), '>', 100, 'shows in the view');

	my $writer = $stage->session('throttle:error');
	is($writer->ask("INSERT INTO t VALUES (2, 50, 'lark')"), 'error P0001', 'slows the writers of its shard');
	is($writer->ask("INSERT INTO t VALUES (3, 51, 'lark')"), '', 'and of no other');
	is($stage->session->ask("INSERT INTO t VALUES (2, 52, 'lark')"), '', 'but does not stop them');
	$stage->release('worker_before_commit');
	$stage->wait_applied;
	is($stage->sql("SELECT count(*) FROM global_index.locate('by_k', 'bulk')"), 12000, 'the watermark waits for all');
	$stage->wait_until($stage->status('t2', 'backlog = 0'));
	is($writer->ask("INSERT INTO t VALUES (2, 50, 'lark')"), '', 'then writers are at full speed');
};

subtest 'switching modes with changes in the log' => sub {
	my $writer = $stage->session;

	$writer->sql("BEGIN; INSERT INTO t VALUES (2, 60, 'mole')");
	my $alter = $stage->session;
	ok($alter->start_blocked("ALTER INDEX by_k SET (mode = 'sync')"), 'sync waits for writers that apply nothing');

	# Polls are held up on the shard: at a test point, the worker has t locked.
	my $state = $stage->on(2)->sql(q{SELECT oid::regclass FROM pg_class WHERE relname = 'state' AND relkind = 'r'});
	$stage->on(2)->sql("BEGIN; LOCK $state");
	$writer->sql('COMMIT');
	is($alter->finish, '', 'and then switches');
	is($stage->entries('mole'), '', 'before the log is applied');
	is(read_with('', 'mole'), 60, 'reads are exact at once');
	$writer->sql("INSERT INTO t VALUES (3, 61, 'newt')");
	is($stage->entries('newt'), 61, 'and writers keep the entries');
	$stage->on(2)->sql('COMMIT');
	$stage->recovers_ok('the worker applies the rest');

	$stage->half_commit("UPDATE t SET k = 'orca' WHERE k = 'mole'");
	$writer->sql("UPDATE t SET k = 'puma' WHERE k = 'newt'; ALTER INDEX by_k SET (mode = 'async');
				  UPDATE t SET k = 'quail' WHERE k = 'puma'");
	is($stage->find('quail', $writer), 61, 'async again');
	$stage->recovers_ok('no change is lost in between');
};

subtest 'a dead shard' => sub {
	my $strict = "SET global_index.max_staleness = '50ms'";

	$stage->shard(2)->crash;
	wait_for_lag('50ms');
	is(read_with('', 'cat'), 3, 'is not needed within max_staleness');
	like(read_with($strict, 'cat'), qr/^error 08/, 'is needed beyond it');
	like(read_with("$strict; SET global_index.on_stale = stale", 'cat'), qr/^WARNING.*\n3$/, 'unless stale will do');
	is($stage->sql("SELECT global_index.wait_for('by_k', global_index.token(), '50ms')"), 'f', 'holds back tokens');
};

done_testing();
