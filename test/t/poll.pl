# A poll does not step over the same records again and again, and yet misses none.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
				CREATE INDEX by_n ON t USING global (n) WITH (direct_writes = accept)');
my $RECORDS = 3000;

# The entries of the log's index that the worker has read.  A session reports
# its statistics when it ends, at the latest.
sub entries_read
{
	my $polls = "FROM pg_stat_activity WHERE application_name = 'global_index worker'";

	$stage->on(2)->sql("SELECT pg_terminate_backend(pid, 60000) $polls");
	return $stage->on(2)->sql("SELECT idx_tup_read FROM pg_stat_all_indexes WHERE indexrelname = 'log_pkey'");
}

# Leaves a transaction open on shard 2, whose records have lower versions than
# those of the commits that follow.  
sub open_writer
{
	my ($first, $count) = @_;
	my $writer = GlobalIndex::Session->new($stage->shard(2));

	$writer->sql("BEGIN; DO 'BEGIN FOR i IN $first .. $first + $count - 1 LOOP INSERT INTO t VALUES (2, i, ''k'' || i); END LOOP; END'");
	return $writer;
}

subtest 'the records of an open transaction' => sub {
	my $before = entries_read();
	my $writer = open_writer(10000, $RECORDS);

	$stage->worker_rounds(2) for 1 .. 15;
	my $times = (entries_read() - $before) / $RECORDS;
	cmp_ok($times, '>=', 1, 'are stepped over');
	cmp_ok($times, '<', 12, 'but only a few times in thirty polls');

	$stage->worker_rounds(2) for 1 .. 2;
	$writer->sql('COMMIT');
	$stage->wait_applied;
	is($stage->entries('k10000') . ' ' . $stage->entries('k12999'), '10000 12999', 'and applied once it commits');
};

subtest 'transactions end in another order than they began' => sub {
	my @writers;

	for my $i (1 .. 4)
	{
		push @writers, open_writer(20000 + $i, 1);
		$stage->worker_rounds(2);
	}
	$writers[0]->sql("PREPARE TRANSACTION 'first'");
	$writers[1]->sql("SAVEPOINT p; INSERT INTO t VALUES (2, 20005, 'k20005'); RELEASE p");
	$stage->worker_rounds(2);

	for my $step ([ 2, 'COMMIT', 20003 ], [ 0, "COMMIT PREPARED 'first'", 20001 ],
		[ 3, 'COMMIT', 20004 ], [ 1, 'COMMIT', 20002 ])
	{
		my ($writer, $command, $id) = @$step;

		$writers[$writer]->sql($command);
		$stage->wait_applied;
		is($stage->entries("k$id"), $id, "row $id is applied by the next watermark");
		$stage->worker_rounds(2);
	}
};

subtest 'a transaction that no later one has outlasted' => sub {
	my $writer = open_writer(30000, 1);

	$stage->wait_applied for 1 .. 5;
	$writer->sql('COMMIT');
	$stage->wait_applied;
	is($stage->entries('k30000'), 30000, 'is applied');
};

subtest 'an answer from before ALTER INDEX has committed' => sub {
	my $session = $stage->session;
	my $version = "SELECT xmin FROM pg_proc WHERE proname = 'capture'";

	$stage->wait_trimmed;
	$session->sql('BEGIN; ALTER INDEX by_k SET (direct_writes = refuse)');
	my $guard = $stage->on(2)->sql($version);

	$stage->hold('worker_before_apply');
	$stage->on(2)->sql('UPDATE t SET n = 7 WHERE id = 2');
	$stage->await('worker_before_apply');
	$session->sql('COMMIT');
	$stage->release('worker_before_apply');
	$stage->worker_rounds(2);
	is($stage->on(2)->sql($version), $guard, 'does not make the worker lift the guard for a moment');
};

$stage->recovers_ok('the indexes are whole, and the log is empty');
done_testing();
