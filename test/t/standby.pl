# Reads on a standby of the coordinator.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Session;
use GlobalIndex::Stage;
use List::Util qw(any);
use Test::More;

my $stage = GlobalIndex::Stage->new(
	conf => 'autovacuum = off',
	indexes => "CREATE UNIQUE INDEX by_k ON t USING global (k);
				CREATE INDEX by_n ON t USING global (n) WITH (mode = async, max_staleness = '1min')");
my $standby = GlobalIndex::Node->new('standby');
my $reader = GlobalIndex::Session->new($standby);
my $all = '{shard1,shard2,shard3}';

$stage->coordinator->backup('now');
$standby->init_from_backup($stage->coordinator, 'now', has_streaming => 1);
$standby->start;

# A query's answer on the standby, and the shards that it contacts.
sub read_of
{
	my ($sql, @settings) = @_;
	my $set = join '', map { "SET LOCAL $_; " } @settings;

	return $reader->ask("BEGIN; $set SELECT mark(); $sql; SELECT contacted(); COMMIT") =~ s/^\n//r =~ s/\n/ /gr;
}

sub staleness
{
	my ($bound) = @_;
	return "global_index.max_staleness = '$bound'";
}

sub reaches
{
	my ($index, $token, $timeout) = @_;
	return $reader->sql("SELECT global_index.wait_for('$index', '$token', '$timeout')");
}

sub token
{
	return $stage->sql('SELECT global_index.token()');
}

sub catch_up
{
	my (@indexes) = @_;
	my $token = token();

	$reader->wait_until("global_index.wait_for('$_', '$token', '200ms')") for @indexes ? @indexes : qw(by_k by_n);
	return;
}

sub pause_replay
{
	$reader->sql('SELECT pg_wal_replay_pause()');
	return $reader->wait_until("pg_get_wal_replay_pause_state() = 'paused'");
}

sub resume_replay
{
	return $reader->sql('SELECT pg_wal_replay_resume()');
}

subtest 'a standby routes' => sub {
	catch_up();
	is($reader->sql('SELECT DISTINCT state, last_error FROM global_index.watermarks'), 'standby|', 'one view says what it is');
	is($reader->sql('SELECT DISTINCT state FROM global_index.indexes'), 'standby', 'and so does the other');
	is(read_of('SELECT id FROM t WHERE n = 20'), '2 {}', 'an async index answers by itself');
	is(read_of('SELECT note FROM t WHERE n = 20'), 'b {shard2}', 'or leads to one shard');
	is(read_of('SELECT id FROM t WHERE n = 20', staleness(0)), "2 $all", 'unless exact answers are wanted');
	is(read_of("SELECT id FROM t WHERE k = 'bee'"), '2 {shard2}', 'a unique key that is found asks one shard');
	is(read_of("SELECT id FROM t WHERE k > 'b' ORDER BY k"), "2 3 $all", 'a sync index gives exact answers');
	is(read_of("SELECT id FROM t WHERE k > 'b' ORDER BY k", staleness('1min')), '2 3 {}', 'unless the session allows lag');
};

subtest 'an idle primary spends no transaction IDs on that' => sub {
	my $next = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';
	my $spends_none = sub {
		catch_up();
		my $before = $stage->sql($next);
		catch_up() for 1 .. 2;
		return $stage->sql($next) eq $before;
	};

	# A shard that is slow for a moment does cost one, and so does a late sweep.
	$stage->wait_trimmed;
	ok((any { $spends_none->() } 1 .. 5), 'while the watermarks move');
};

subtest 'replication lag counts' => sub {
	pause_replay();
	$stage->sql("INSERT INTO t VALUES (1, 10, 'dog', 40); UPDATE t SET k = 'yak' WHERE k = 'bee'");
	my $token = token();

	$stage->wait_applied;
	is(reaches('by_n', $token, '50ms'), 'f', 'a token is not reached');
	is(read_of('SELECT id FROM t WHERE n = 40'), '{}', 'within the bound, a row may be missed');
	is(read_of('SELECT id FROM t WHERE n = 40', staleness('50ms')), "10 $all", 'but not beyond it');
	is(read_of("SELECT id FROM t WHERE k = 'dog'", staleness('50ms')), "10 $all", 'nor through a sync index');
	is(read_of("SELECT id FROM t WHERE k = 'dog'"), "10 $all", 'which has no bound by default');
	is(read_of("SELECT id FROM t WHERE k = 'bee'"), $all, 'a key that has gone is not found');
	is(read_of('SELECT id FROM t WHERE n = 40', staleness('50ms'), 'global_index.on_stale = error'),
		'error 55000', 'on_stale applies');
	is(read_of("SELECT k, note FROM t WHERE k > 'a' ORDER BY k LIMIT 2", staleness('1min')) =~ s/ \{.*//r,
		'ant|a cat|c', 'a row whose key has changed keeps the order');

	resume_replay();
	is(reaches('by_n', $token, '1min'), 't', 'the token is reached once replay goes on');
	is(read_of('SELECT id FROM t WHERE n = 40'), '10 {}', 'and then the row is found');
};

subtest 'a wait for a token does not hold up replay' => sub {
	my $waiter = GlobalIndex::Session->new($standby);

	$stage->sql('CREATE TABLE churn AS SELECT 1 AS n');
	catch_up();
	pause_replay();
	$stage->sql('UPDATE churn SET n = 2');
	$stage->sql('VACUUM (TRUNCATE false) churn');
	my $pid = $waiter->sql('SELECT pg_backend_pid()');

	$waiter->start(sprintf "SELECT global_index.wait_for('by_n', '%s', '1min')", token());
	$reader->wait_until("SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = $pid");
	$standby->sql('SELECT pg_wal_replay_resume()');
	is($waiter->finish, 't', 'though that removes rows which its snapshot saw');
};

subtest 'a watermark holds for the snapshot' => sub {
	my $old = GlobalIndex::Session->new($standby);
	my $keeper = $stage->session;

	# The same on the primary keeps the rows whose removal would wait for it.
	$keeper->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	catch_up();
	$old->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	$stage->sql("INSERT INTO t VALUES (2, 11, 'eel', 50)");
	my $now = $stage->sql('SELECT clock_timestamp()');
	catch_up();
	is($old->sql("SELECT global_index.watermark('$_') < '$now'"), 't', "of $_") for qw(by_k by_n);
};

subtest 'a commit under way holds the watermark back' => sub {
	my $writer = $stage->stop_at('after_shard_commit', "INSERT INTO t VALUES (3, 12, 'fox', 60)");
	my $now = $stage->sql('SELECT clock_timestamp()');

	$reader->wait_until($stage->status('t1', "watermark > timestamptz '$now' + '1 s'"));
	is($reader->sql('SELECT ' . $stage->status('t3', "watermark < '$now'")), 't', 'on its own partition alone');
	is(read_of("SELECT id FROM t WHERE k = 'fox'", staleness('1s')) =~ s/ \{.*//r, 12, 'which is asked');
	$stage->release('after_shard_commit');
	$writer->finish;
	catch_up();
	is(read_of("SELECT id FROM t WHERE k = 'fox'", staleness('1min')), '12 {}', 'until it has ended');
};

subtest 'a failed commit holds it back no further' => sub {
	$stage->pause_worker;
	my $token = token();

	$stage->orphan(3, "INSERT INTO t (s, id, k, note) VALUES (3, 15, 'ibis', 'linger')");
	my $now = $stage->sql('SELECT clock_timestamp()');

	$stage->resume_worker;
	is(reaches('by_k', $token, '30s'), 't', 'a token from before it is reached');
	$reader->wait_until($stage->status('t1', "watermark > '$now'"));
	is($reader->sql('SELECT ' . $stage->status('t3', "watermark < '$now'")), 't', 'a later moment is not');
	$stage->let_go(3);
	$stage->sql('UPDATE t SET n = 10 WHERE id = 1');    # as before the pause
	catch_up();
	is(read_of("SELECT id FROM t WHERE k = 'ibis'", staleness('1min')), '15 {}', 'until the entry is repaired');
};

subtest "a role's grants on the shards count" => sub {
	my $sql = 'SELECT id FROM t WHERE n = 10';

	$_->sql('CREATE ROLE clerk LOGIN; GRANT SELECT ON t TO clerk') for $stage->shards;
	$stage->sql('CREATE ROLE clerk; GRANT SELECT ON t TO clerk');
	$stage->sql("CREATE USER MAPPING FOR clerk SERVER shard$_ OPTIONS (user 'clerk', password_required 'false')")
	  for 1 .. 3;
	catch_up();
	ok($reader->ask_until("SET ROLE clerk; SELECT contacted('$sql'); RESET ROLE", '{}'), 'entries answer for it');
	$stage->shard(3)->sql('REVOKE SELECT ON t FROM clerk');
	ok($reader->ask_until("SET ROLE clerk; $sql; RESET ROLE", 'error 42501'), 'until one is revoked');
};

subtest 'a token covers local partitions' => sub {
	$stage->sql('CREATE TABLE l (s int, id int, PRIMARY KEY (s, id)) PARTITION BY HASH (s);
				 CREATE TABLE l0 PARTITION OF l FOR VALUES WITH (MODULUS 1, REMAINDER 0);
				 CREATE INDEX by_id ON l USING global (id)');
	catch_up();
	pause_replay();
	$stage->sql('INSERT INTO l VALUES (1, 1)');
	my $token = token();

	is(reaches('by_id', $token, '10ms'), 'f', 'it waits for replay');
	resume_replay();
	is(reaches('by_id', $token, '1min') . read_of('SELECT s FROM l WHERE id = 1'), 't1 {}', 'and no longer');
};

subtest 'an index server keeps the entries that a standby still goes by' => sub {
	$stage->use_index_server;
	catch_up();
	is(read_of("SELECT id FROM t WHERE k = 'cat'", staleness('1min')), '3 {ix}', 'a standby reads them');

	pause_replay();
	$stage->sql('BEGIN; ALTER TABLE t DETACH PARTITION t3; ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3); COMMIT');
	$stage->sql('TRUNCATE l');
	$stage->wait_until("NOT EXISTS (SELECT FROM global_index.member WHERE state = 'x' AND indexrelid = 'by_id'::regclass)");
	is(read_of("SELECT id FROM t WHERE k = 'cat'", staleness('1min')), '3 {ix}', 'also after the primary has swept');
	resume_replay();
	catch_up();
};

subtest 'a dead shard is its own problem' => sub {
	my $sql = 'SELECT partition_name FROM global_index.watermarks WHERE index_name = $$by_n$$ AND lag > $$2 s$$';

	$stage->shard(3)->stop;
	$stage->sql("INSERT INTO t VALUES (1, 13, 'gnu', 70)");
	ok($reader->ask_until($sql, 't3'), 'the other watermarks move on');
	ok($reader->ask_until('SELECT id FROM t WHERE n = 70', 13), 'and the index answers');
	$stage->shard(3)->start;
};

subtest 'a session outlives the promotion' => sub {
	catch_up();
	$reader->sql("BEGIN; DECLARE c CURSOR FOR SELECT note FROM t WHERE n <= 30 ORDER BY n; FETCH c");
	pause_replay();
	$stage->sql("INSERT INTO t VALUES (2, 14, 'hen', 80)");
	$stage->coordinator->stop;
	$standby->promote;
	is($reader->sql('FETCH ALL c; COMMIT'), "b\nc", 'with its cursor');
	$stage->set_coordinator($standby);
	$stage->wait_applied;
	is(read_of('SELECT id FROM t WHERE n = 80') . read_of("SELECT id FROM t WHERE k = 'hen'"),
		'14 {}14 {ix}', 'and then reads as on any primary');
};

done_testing();
