# A transaction that changes several servers commits on all of them or on none,
# whichever of them fails at whichever step.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	conf => 'global_index.atomic_commit = auto',
	indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
				CREATE INDEX by_n ON t USING global (n) WITH (direct_writes = accept);
				CREATE TABLE ledger (n int); INSERT INTO ledger VALUES (0)');
my $transfer = "BEGIN; UPDATE t SET n = n - 1, k = k || '-' WHERE s = 2 AND id = 2;
				UPDATE t SET n = n + 1, k = k || '+' WHERE s = 3 AND id = 3; UPDATE ledger SET n = n + 1; COMMIT";
my @before_decision = qw(before_prepare after_prepare after_shard_commit);
my $transfers = 0;

sub count_prepared
{
	return join ',', map { $stage->on($_)->sql('SELECT count(*) FROM pg_prepared_xacts') } 2, 3;
}

# Tests that every server comes to show this many more transfers, by itself.
sub transfers_ok
{
	my ($more, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$transfers += $more;
	$stage->wait_until('NOT EXISTS (TABLE global_index.decision)');
	is( join(',',
			count_prepared(),
			$stage->on(2)->sql('SELECT 20 - n FROM t WHERE id = 2'),
			$stage->on(3)->sql('SELECT n - 30 FROM t WHERE id = 3'),
			$stage->sql('TABLE ledger')),
		"0,0,$transfers,$transfers,$transfers",
		$name);
	$stage->wait_applied;
	return is($stage->faults, '', 'and the indexes are whole');
}

sub restart
{
	my ($node) = @_;

	$node->crash;
	return $node->start;
}

# Commits on the coordinator, while shard 3 goes down with its share prepared.
sub strand
{
	my ($sql) = @_;
	my $writer = $stage->stop_at('after_shard_commit', $sql);

	$stage->shard(3)->crash;
	$stage->release('after_shard_commit');
	return $writer->finish;
}

subtest 'what is prepared' => sub {
	my $writer = $stage->stop_at('after_prepare', $transfer);

	is(count_prepared(), '1,1', 'each shard that has changed');
	is($stage->sql("SELECT string_agg(server_name || ' ' || outcome, ', ' ORDER BY 1)
					FROM global_index.prepared_transactions WHERE age >= '0'"),
		'shard2 running, shard3 running', 'as the view shows');
	$stage->release('after_prepare');
	is($writer->finish, '', 'the commit ends');
	is(count_prepared(), '0,0', 'once they have committed');
	transfers_ok(1, 'all servers have it');

	for (
		[ 'one shard', "UPDATE t SET note = 'x' WHERE s = 2", '' ],
		[ 'one of the shards that were asked', "UPDATE t SET note = 'x' WHERE id + 0 = 2", '' ],
		[ 'a shard and no local row', "BEGIN; UPDATE t SET note = 'x' WHERE s = 2; DELETE FROM ledger WHERE n < 0; COMMIT", '' ],
		[ 'a shard and a local row', "BEGIN; UPDATE t SET note = 'x' WHERE s = 2; UPDATE ledger SET n = n; COMMIT", 'error P0001' ],
		[ 'two shards', "UPDATE t SET note = 'x'", 'error P0001' ],
		[ 'two, with atomic_commit off', "SET global_index.atomic_commit = off; UPDATE t SET note = 'x'", '' ])
	{
		my ($name, $sql, $expected) = @$_;
		is($stage->session('before_prepare:error')->ask($sql),
			$expected, ($expected ? 'prepared: ' : 'not prepared: ') . $name);
	}
};

subtest 'a foreign table without an index takes part' => sub {
	$stage->on(3)->sql('CREATE TABLE x.audit (id int UNIQUE INITIALLY DEFERRED)');
	$stage->sql("CREATE FOREIGN TABLE audit (id int) SERVER shard3 OPTIONS (schema_name 'x')");
	is($stage->outcome("BEGIN; INSERT INTO t VALUES (2, 10, 'dog'); INSERT INTO audit VALUES (1), (1); COMMIT"),
		'error 23505', 'its shard refuses');
	is($stage->find('dog'), '', 'and the other has nothing');
	is($stage->session('after_shard_commit:error')
		  ->ask("BEGIN; INSERT INTO audit VALUES (1); INSERT INTO t VALUES (2, 10, 'dog'); COMMIT"),
		'error P0001', 'the coordinator fails');
	is($stage->sql('TABLE audit'), '', 'and that table has nothing');
};

subtest 'an error before the decision' => sub {
	for my $point (@before_decision)
	{
		is($stage->session("$point:error")->ask($transfer), 'error P0001', "at $point");
		is(count_prepared(), '0,0', 'leaves nothing prepared');
	}
	is($stage->outcome("UPDATE t SET n = n + 1, note = CASE s WHEN $_ THEN 'refuse' END"),
		'error P0001', "shard $_ refuses to prepare") for 2, 3;
	transfers_ok(0, 'no server has any of it');
};

subtest 'the coordinator crashes before the decision' => sub {
	for my $point (@before_decision)
	{
		my $writer = $stage->stop_at($point, $transfer);

		restart($stage->coordinator);
		transfers_ok(0, "at $point");
	}
};

subtest 'a shard crashes' => sub {
	for my $point (qw(before_prepare after_prepare))
	{
		my $writer = $stage->stop_at($point, $transfer);

		restart($stage->shard(3));
		$stage->release($point);
		like($writer->finish, qr/^error 08/, "at $point the commit fails");
		transfers_ok(0, 'everywhere');
	}

	is(strand($transfer), 'WARNING:  08006', 'after that it succeeds');
	is($stage->sql("SELECT outcome FROM global_index.prepared_transactions WHERE server_name = 'shard3'"),
		'commit', 'the view tells what is to come');
	$stage->shard(3)->start;
	transfers_ok(1, 'everywhere');
};

subtest 'the coordinator crashes after the decision' => sub {
	strand($transfer);
	$stage->coordinator->crash;
	$stage->shard(3)->start;
	$stage->coordinator->start;
	transfers_ok(1, 'before the worker has seen the shard');

	strand($transfer);
	$stage->hold('before_resolution');
	$stage->shard(3)->start;
	$stage->await('before_resolution');
	restart($stage->coordinator);
	transfers_ok(1, 'and while it resolves');
};

subtest 'a row that is committed, but still prepared' => sub {
	$stage->on(3)->sql("INSERT INTO t VALUES (3, 21, 'old')");
	$stage->pause_worker;
	$stage->on(3)->sql('DELETE FROM t WHERE id = 21');
	strand("INSERT INTO t VALUES (2, 20, 'eel'), (3, 21, 'fox')");
	$stage->hold('before_resolution');
	$stage->shard(3)->start;
	$stage->resume_worker;
	$stage->await('before_resolution');
	ok( $stage->session->ask_until(
			"SET global_index.remote_timeout = '300ms'; INSERT INTO t VALUES (1, 22, 'fox')", 'error 55P03'),
		'keeps its key');
	$stage->on(3)->sql("INSERT INTO t VALUES (3, 23, 'gnu')");
	$stage->wait_until("EXISTS (SELECT FROM global_index.locate('by_k', 'gnu'))");
	is($stage->entries('fox'), 21, 'and its entry, though the log has an older deletion');
	$stage->release('before_resolution');
	transfers_ok(0, 'until it is finished');
	is($stage->find('fox'), 21, 'and can be found');
};

subtest 'a shard comes back as a standby, and is promoted' => sub {
	my $shard = $stage->shard(3);

	strand($transfer);
	$stage->wait_until('SELECT count(*) = 1 FROM global_index.decision');
	$shard->set_standby_mode;
	$shard->start;
	$stage->wait_until("EXISTS (SELECT FROM pg_stat_activity WHERE query ~ 'pg_prepared_xacts'
						AND state = 'idle' AND pid <> pg_backend_pid())", 3);
	$shard->promote;
	transfers_ok(1, 'its share is not forgotten meanwhile');
};

subtest "other people's prepared transactions" => sub {
	$stage->on(3)->sql("BEGIN; INSERT INTO x.audit VALUES (7); PREPARE TRANSACTION 'mine'");
	strand($transfer);
	$stage->shard(3)->start;
	$stage->wait_until('NOT EXISTS (TABLE global_index.decision)');
	is($stage->on(3)->sql('SELECT gid FROM pg_prepared_xacts'), 'mine', 'are left alone');
	is($stage->sql('TABLE global_index.prepared_transactions'), '', 'and are not listed');
	$stage->on(3)->sql("ROLLBACK PREPARED 'mine'");
	transfers_ok(1, 'ours is finished');
};

subtest 'connections that are not kept' => sub {
	$stage->sql("ALTER SERVER shard3 OPTIONS (keep_connections 'off')");
	is($stage->outcome($transfer) . count_prepared(), '0,0', 'the commit is whole when it returns');
	is($stage->session('after_shard_commit:error')->ask($transfer), 'error P0001', 'one fails');
	transfers_ok(1, 'and is rolled back');
	$stage->sql('ALTER SERVER shard3 OPTIONS (DROP keep_connections)');
};

subtest 'an index server' => sub {
	my $server = $stage->use_index_server;

	is($stage->outcome($transfer), '', 'follows a commit');
	is($stage->session('after_shard_commit:error')->ask($transfer), 'error P0001', 'and an abort');
	transfers_ok(1, 'as the shards do');

	my $writer = $stage->stop_at('after_shard_commit', $transfer);
	restart($server);
	$stage->release('after_shard_commit');
	is($writer->finish, 'WARNING:  08006', 'its crash does not undo the decision');
	transfers_ok(1, 'which the worker carries out');
};

subtest 'a copy of the coordinator that lacks the decision' => sub {
	my $owner = $stage->coordinator;
	my $copy = GlobalIndex::Node->new('copy');
	my $writer = $stage->stop_at('after_shard_commit', $transfer);

	$owner->backup('undecided');
	$copy->init_from_backup($owner, 'undecided');
	$stage->shard(3)->crash;
	$stage->release('after_shard_commit');
	$writer->finish;
	$owner->stop;
	$stage->shard(3)->start;

	# It removes the row of shard 2's share once it has looked at both.
	$copy->configure("global_index.test_points = ''")->start;
	$copy->wait_until('SELECT count(*) = 1 FROM global_index.decision');
	is($copy->sql('SELECT server_name, outcome FROM global_index.prepared_transactions'),
		'shard3|unknown', 'cannot tell the outcome');
	$copy->stop;
	is(count_prepared(), '0,1', 'and leaves the transaction alone');
	$owner->start;
	transfers_ok(1, 'for the one that can');
};

subtest 'a promoted standby that was synchronous' => sub {
	my $primary = $stage->coordinator;
	my $standby = GlobalIndex::Node->new('standby');

	$primary->backup('base');
	$standby->init_from_backup($primary, 'base', has_streaming => 1);
	$standby->start;
	$primary->configure("synchronous_standby_names = '*'")->reload;
	$stage->wait_until("EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')");

	# Commits wait only once the checkpointer has read the setting too.
	$primary->sql('CHECKPOINT');

	my $waiter = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

	$standby->stop;
	my $early = $stage->session->start($transfer);
	$primary->wait_until("EXISTS (SELECT $waiter AND backend_type = 'client backend')");
	$primary->sql("SELECT pg_cancel_backend(pid) $waiter AND backend_type = 'client backend'");
	is($early->finish . ' ' . count_prepared(), 'error 57014 0,0', 'nothing is prepared that the standby does not know of');
	$standby->start;

	# The standby has the decisions, but is cut off before the commit.
	my $writer = $stage->stop_at('after_shard_commit', $transfer);

	$standby->stop;
	$stage->release('after_shard_commit');
	$primary->wait_until("EXISTS (SELECT $waiter AND backend_type = 'client backend')");
	$primary->sql("SELECT pg_cancel_backend(pid) $waiter AND backend_type = 'client backend'");
	$writer->finish;
	is(count_prepared(), '1,1', 'no shard commits before the standby has');
	$primary->wait_until("EXISTS (SELECT $waiter AND backend_type ~ 'global_index')");
	is(count_prepared(), '1,1', 'nor does the worker have one commit');

	$primary->crash;
	$standby->start;
	$standby->promote;
	$stage->set_coordinator($standby);
	transfers_ok(0, 'knows that a commit which it lacks never happened');
};

done_testing();
