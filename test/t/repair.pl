# The rules for repairing and verifying under live writes, each at the step
# where it matters; and the progress and cancellation of long work.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Session;
use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k) INCLUDE (n) WITH (direct_writes = accept)');
my $entries = $stage->sql('SELECT entry_table FROM global_index.index_partitions');
my $VERIFY = "SELECT problem, row_key FROM global_index.verify('by_k')";
my $RECONCILE = "SELECT problem, row_key, repaired FROM global_index.reconcile('by_k')";

# Adds a row to shard 2, and leaves it without an entry.
sub plant_missing
{
	my ($id, $key) = @_;

	$stage->sql("INSERT INTO t VALUES (2, $id, '$key')");
	$stage->wait_trimmed;
	return $stage->sql("DELETE FROM $entries WHERE row2 = $id");
}

# Starts a write, and returns once it waits for a lock on shard 2, or is done.
sub start_write
{
	my ($session, $sql) = @_;

	$session->start($sql);
	1 until $session->is_done(0.01) || $stage->on(2)->sql('SELECT count(*) FROM pg_locks WHERE NOT granted');
	return $session;
}

sub version_of
{
	my ($key) = @_;
	return $stage->sql("SELECT base_version FROM global_index.locate('by_k', '$key')");
}

sub progress
{
	my ($columns) = @_;
	return "(SELECT concat_ws('|', $columns) FROM pg_stat_progress_create_index WHERE relid = 't'::regclass)";
}

sub cancel
{
	my ($session) = @_;

	$stage->sql('SELECT pg_cancel_backend(pid) FROM pg_stat_progress_create_index');
	return $session->finish;
}

subtest 'a repair that is prepared leaves doubt for older readers' => sub {
	my $reader = $stage->session;

	$stage->pause_worker;
	$reader->sql('BEGIN; SELECT count(*) FROM t2');
	$stage->on(2)->sql(q{UPDATE t SET k = 'wasp' WHERE id = 2});
	$stage->sql(q{BEGIN; SELECT global_index.reconcile('by_k', 't2'); PREPARE TRANSACTION 'repair'});
	$stage->sql(q{COMMIT PREPARED 'repair'});
	is($reader->ask(q{SELECT id FROM t WHERE k = 'bee'}), 2, 'who find the row as their snapshot of the shard has it');
	$reader->sql('COMMIT');
	$stage->resume_worker;
	$stage->sql(q{UPDATE t SET k = 'bee' WHERE s = 2 AND id = 2});
	$stage->wait_applied;
};

subtest 'an entry is added only under a lock on its row' => sub {
	plant_missing(10, 'dog');
	my $repair = $stage->stop_at('repair_read', $RECONCILE);
	my $writer = start_write($stage->session, 'DELETE FROM t WHERE s = 2 AND id = 10');

	$stage->release('repair_read');
	is($repair->finish . $writer->finish, 'missing|[2, 10]|t', 'the repair comes before a delete');
	is($stage->entries('dog'), '', 'which finds the entry');
};

subtest 'a locked row is left alone' => sub {
	plant_missing(11, 'eel');
	$stage->on(2)->sql('BEGIN; SELECT FROM t WHERE id = 11 FOR UPDATE');
	my $repair = $stage->session;

	is($repair->sql($RECONCILE), 'missing|[2, 11]|f', 'and reported as not repaired');
	$stage->on(2)->sql('COMMIT');
	is($repair->sql($RECONCILE), 'missing|[2, 11]|t', 'until it is free');
};

subtest 'of a bundle of records, only those of locked rows are kept' => sub {
	my $log = $stage->sql(q{SELECT capture_schema('shard2', 't')}) . '.log';

	$stage->hold('worker_before_apply');
	$stage->on(2)->sql("INSERT INTO t SELECT 2, i, 'b' || i FROM generate_series(1000, 4999) i");
	$stage->await('worker_before_apply');
	$stage->on(2)->sql('BEGIN; SELECT FROM t WHERE id IN (1010, 1020, 2500) FOR UPDATE');
	$stage->release('worker_before_apply');
	ok($stage->wait_until("SELECT count(*) = 3997 FROM $entries WHERE row2 >= 1000"), 'so the others get their entries');
	ok($stage->wait_until("SELECT sum(nrows) = 3 FROM $log", 2), 'and leave the log');
	$stage->on(2)->sql('COMMIT');
	$stage->wait_trimmed;
	is(join(',', map { $stage->entries("b$_") } 1010, 1020, 2500), '1010,1020,2500', 'the locked rows follow');
	$stage->sql('DELETE FROM t WHERE id >= 1000');
	$stage->wait_trimmed;
};

subtest 'an equal entry is written too, with a new version' => sub {
	my $before = version_of('bee');

	$stage->on(2)->sql("BEGIN; UPDATE t SET k = 'owl' WHERE id = 2; UPDATE t SET k = 'bee' WHERE id = 2; COMMIT");
	$stage->wait_applied;
	my $repaired = version_of('bee');
	cmp_ok($repaired, '>', $before + 2, "which is later than the row's changes");
	$stage->sql('UPDATE t SET n = 21 WHERE s = 2 AND id = 2');
	cmp_ok(version_of('bee'), '>', $repaired, 'and earlier than the next');
};

subtest 'a repair that has lost its lock does not commit' => sub {
	plant_missing(12, 'fox');
	my $repair = $stage->stop_at('repair_read', $RECONCILE);

	$stage->on(2)->sql(
		"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
		 WHERE application_name = 'global_index' AND state = 'idle in transaction'");
	$stage->session->sql('DELETE FROM t WHERE s = 2 AND id = 12');
	$stage->release('repair_read');
	is($repair->finish, 'error 08006', 'it fails');
	is($stage->entries('fox'), '', 'and leaves no entry');
};

subtest 'an entry is removed only if it has not changed' => sub {
	$stage->sql("INSERT INTO $entries SELECT 'hen', NULL, row1, 14, member, version FROM $entries WHERE row2 = 2");
	my $repair = $stage->stop_at('repair_read', $RECONCILE);

	$stage->session->sql("INSERT INTO t VALUES (2, 14, 'hen')");
	$stage->release('repair_read');
	is($repair->finish, 'orphan|[2, 14]|t', 'the row came after the repair looked for it');
	is($stage->entries('hen'), 14, 'and keeps its entry');
};

subtest 'a repair waits only briefly for an entry' => sub {
	plant_missing(15, 'ibis');
	my $writer = $stage->session;

	$writer->sql("BEGIN; INSERT INTO t VALUES (3, 16, 'ibis')");
	$stage->hold('repair_retry');
	my $repair = $stage->stop_at('repair_read', $RECONCILE, 'repair_retry:wait');
	start_write($writer, "UPDATE t SET note = 'z' WHERE s = 2 AND id = 15 RETURNING id");
	$stage->release('repair_read');
	is($writer->finish, 15, 'the writer that has the key gets the row as well');

	$writer->sql('ROLLBACK');
	$stage->release('repair_retry');
	is($repair->finish, 'missing|[2, 15]|t', 'and the repair tries again');
	$stage->recovers_ok('nothing is left to repair');
};

# The notice is about rows that were skipped.
subtest 'writes in flight raise no alarm' => sub {
	my $only_t2 = "SELECT * FROM global_index.verify('by_k', 't2')";
	my $verify = $stage->stop_at('compare_entries_read', $only_t2);

	$stage->sql("UPDATE t SET k = 'jay' WHERE k = 'ibis'; DELETE FROM t WHERE k = 'hen'; INSERT INTO t VALUES (2, 17, 'kea')");
	$stage->wait_trimmed;
	$stage->release('compare_entries_read');
	is($verify->finish, '', 'between the reads of the first pass');

	my $writer = $stage->stop_at('after_shard_commit', "UPDATE t SET k = 'lark' WHERE k = 'jay'");
	is($stage->sql($VERIFY), 'NOTICE:  00000', "between the shard's commit and the coordinator's");
	$stage->release('after_shard_commit');
	$writer->finish;

	$stage->pause_worker;
	$stage->on(3)->sql("UPDATE t SET k = 'mole' WHERE id = 3");
	is($stage->sql("SELECT * FROM global_index.verify('by_k', 't3')"), 'NOTICE:  00000', 'straight on a shard, ahead of the worker');
	$stage->resume_worker;
	$stage->wait_applied;

	# Nothing but the entries can show a write to a local partition.
	$stage->sql('CREATE TABLE t4 PARTITION OF t (PRIMARY KEY (s, id)) FOR VALUES IN (4)');
	$stage->sql("INSERT INTO t VALUES (4, 18, 'newt'); DELETE FROM $entries WHERE row2 = 18");
	$verify = $stage->stop_at('verify_entries_read', $VERIFY);
	$stage->sql("UPDATE t SET k = 'orca' WHERE s = 4");
	$stage->release('verify_entries_read');
	is($verify->finish, '', 'between the reads of the second look');
	$stage->sql('DROP TABLE t4');
};

subtest 'a fault is found behind a record that is applied but not yet deleted' => sub {
	$stage->wait_trimmed;
	$stage->hold('worker_before_ack');
	$stage->sql("INSERT INTO t VALUES (2, 19, 'owl')");
	$stage->await('worker_before_ack');
	$stage->sql("DELETE FROM $entries WHERE row2 = 19");

	my $repair = $stage->stop_at('verify_retry', $RECONCILE);
	$stage->release('worker_before_ack');
	$stage->wait_trimmed;
	$stage->release('verify_retry');
	is($repair->finish, 'missing|[2, 19]|t', 'by looking again');
};

# Which shard commits first is up to postgres_fdw, so the key moves both ways.
subtest 'a key that moves between shards is no duplicate' => sub {
	$stage->sql("INSERT INTO t VALUES (2, 20, 'pike'), (3, 20, NULL)");
	for my $from (2, 3)
	{
		my $to = 5 - $from;

		$stage->hold("shard$from");
		my $writer = $stage->session->start("BEGIN;
			UPDATE t SET k = NULL, note = 'linger' WHERE s = $from AND id = 20;
			UPDATE t SET k = 'pike', note = NULL WHERE s = $to AND id = 20; COMMIT");
		$stage->await("shard$from");
		is($stage->sql("SELECT * FROM global_index.verify('by_k', 't$to')") =~ s/^NOTICE.*//r, '', "from shard $from");
		$stage->release("shard$from");
		$writer->finish;
	}
};

subtest 'reconcile_every' => sub {
	my $repairs = '(SELECT repairs FROM global_index.indexes)';

	plant_missing(21, 'quail');
	$stage->sql("UPDATE $entries SET include1 = -1 WHERE row2 = 3");
	my $before = $stage->sql("SELECT $repairs");
	$stage->sql("ALTER INDEX by_k SET (reconcile_every = '1s')");
	$stage->wait_until("$repairs = $before + 2");
	$stage->sql('ALTER INDEX by_k RESET (reconcile_every)');
	$stage->wait_until(q{NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'global_index janitor')});
	$stage->recovers_ok('repairs drift by itself');
};

subtest 'verify shows its progress, and can be cancelled' => sub {
	my $verify = $stage->stop_at('compare_entries_read', $VERIFY);

	is($stage->sql('SELECT ' . progress('index_relid::regclass, phase')), 'by_k|building index: scanning entries', 'a phase');
	$stage->on(3)->sql('BEGIN; LOCK TABLE t');
	$stage->release('compare_entries_read');
	$stage->wait_until(progress('phase, partitions_done') . " = 'building index: scanning partitions|2'");
	is(cancel($verify), 'error 57014', 'while it waits for the last shard');
	$stage->on(3)->sql('COMMIT');
	is($verify->sql($VERIFY), '', 'and the session can verify again');
};

subtest 'so does a build' => sub {
	my $create = 'CREATE INDEX other ON t USING global (id) WITH (direct_writes = accept)';
	my $rows = $stage->sql('SELECT count(*) FROM t');

	for ([ build_sort => 'sorting entries' ], [ build_load => 'loading entries' ])
	{
		my ($point, $phase) = @$_;
		my $build = $stage->stop_at($point, $create);

		is($stage->sql('SELECT ' . progress('command, phase, partitions_done, tuples_done')),
			"CREATE INDEX|building index: $phase|3|$rows", $phase);
		is(cancel($build), 'error 57014', 'is cancelled');
		$stage->release($point);
	}

	my $build = $stage->stop_at('build_scan', $create);
	$stage->on(1)->sql('BEGIN; LOCK TABLE t');
	$stage->release('build_scan');
	ok($stage->wait_until(progress('phase, partitions_done') . " = 'building index: scanning partitions|2'"),
		'the other shards are read while the first is stuck');
	is(cancel($build), 'error 57014', 'and that wait is cancelled too');
	$stage->on(1)->sql('COMMIT');
	is($build->sql("$create; SELECT faults()"), '', 'the session can build again');
};

subtest 'background work yields to a command' => sub {
	my $locker = $stage->session;

	# Whichever partition is due first has more than one batch.
	$stage->on($_)->sql("INSERT INTO t SELECT $_, i FROM generate_series(1000, 2000) i") for 1 .. 3;
	$stage->wait_applied;
	$stage->sql("ALTER SYSTEM SET global_index.test_points = 'compare_entries_read:wait'; SELECT pg_reload_conf()");
	$stage->hold('compare_entries_read');
	$stage->sql("ALTER INDEX by_k SET (reconcile_every = '1s')");
	$stage->await('compare_entries_read');
	ok($locker->start_blocked('BEGIN; LOCK TABLE ONLY t'), 'which waits for its lock');
	$stage->release('compare_entries_read');
	$locker->finish;
	ok($stage->coordinator->wait_for_log(qr/canceling background work on global index "by_k"/), 'by giving up');
};

done_testing();
