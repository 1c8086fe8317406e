# What holds up background work on one partition or server holds up no other.
use strict;
use warnings FATAL => 'all';

use File::Basename qw(dirname);
use GlobalIndex::Session;
use GlobalIndex::Stage;
use PostgreSQL::Test::Utils;
use Test::More;

# A wait for a frozen server would outlast the test.
my $stage = GlobalIndex::Stage->new(
	conf => "global_index.remote_timeout = '1h'",
	indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept)');
my $coordinator = $stage->coordinator;

sub status_of
{
	my ($partition, $column) = @_;
	return $stage->sql('SELECT ' . $stage->status($partition, $column));
}

# Has a shard's partition rebuilt, and waits until it is.
sub is_rebuilt
{
	my ($number, $name) = @_;
	my $epoch = status_of("t$number", 'owner_epoch');

	$stage->on($number)->sql('VACUUM FULL t');
	return ok($stage->wait_until($stage->status("t$number", "owner_epoch > $epoch AND state = 'ready'")), $name);
}

sub is_waiting
{
	my ($partition, $pattern, $name) = @_;
	return ok($stage->wait_until($stage->status($partition, "state = 'building' AND last_error ~ '$pattern'")), $name);
}

sub set_janitors_point
{
	my ($point) = @_;

	$stage->sql("ALTER SYSTEM SET global_index.test_points = '$point'; SELECT pg_reload_conf()");
	$stage->wait_until("current_setting('global_index.test_points') = '$point'");
	return $stage->wait_until(q{NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'global_index janitor')});
}

subtest 'an open writer on the coordinator' => sub {
	my ($writer, $later) = map { $stage->session } 1, 2;
	my $pid = $writer->sql('SELECT pg_backend_pid()');

	# If a sweep retired the capture first, the rebuild would wait on the shard.
	set_janitors_point('before_capture_removal:error');
	$writer->sql(q{BEGIN; INSERT INTO t VALUES (1, 10, 'dog')});
	$stage->sql(sprintf q{ALTER SERVER shard1 OPTIONS (SET host '%s/.')}, $stage->shard(1)->host);
	is_waiting('t1', "waits for the transaction of process $pid, which has written", 'is named');
	is_rebuilt(2, 'and delays no other partition');

	$later->sql(q{BEGIN; INSERT INTO t VALUES (1, 11, 'eel')});
	$writer->sql('COMMIT');
	ok($stage->wait_until($stage->status('t1', "state = 'ready' AND last_error IS NULL")),
		'a writer that began later is not waited for');
	$later->sql('COMMIT');
	$stage->recovers_ok('the index is whole');
};

subtest 'an open writer on a shard' => sub {
	my $writer = GlobalIndex::Session->new($stage->shard(1));
	my $pid = $writer->sql('SELECT pg_backend_pid()');

	$stage->hold('rebuild_before_install');
	set_janitors_point('rebuild_before_install:wait');
	$stage->on(1)->sql('ALTER TABLE t DISABLE TRIGGER USER');
	$stage->await('rebuild_before_install');
	$writer->sql(q{BEGIN; INSERT INTO t VALUES (1, 12, 'fox')});
	$stage->release('rebuild_before_install');

	is_waiting('t1', "process $pid on server \"shard1\"", 'is named');
	is_rebuilt(2, 'and delays no other partition');
	$writer->sql('COMMIT');
	$stage->recovers_ok('the rebuild follows its commit');
	is($stage->entries('fox'), 12, 'and has its row');
};

subtest 'a frozen shard' => sub {
	$stage->wait_until('NOT EXISTS (TABLE global_index.leftover)');
	$stage->shard(1)->freeze;
	$stage->sql(sprintf q{ALTER SERVER shard1 OPTIONS (SET host '%s')}, $stage->shard(1)->host);
	is_rebuilt(2, 'that needs a rebuild delays no other');
	$coordinator->restart;
	is_rebuilt(3, 'nor does one that has not been heard since a restart');
	$stage->shard(1)->thaw;
	$stage->recovers_ok('it has its turn when it thaws');
};

subtest 'prepared transactions' => sub {
	my $prepared = 'EXISTS (TABLE pg_prepared_xacts)';
	my $writer = $stage->stop_at('after_prepare', q{SET global_index.atomic_commit = auto; UPDATE t SET note = 'x'});

	$stage->shard($_)->freeze for 1, 2;
	$coordinator->crash;
	is($stage->on(3)->sql("SELECT $prepared"), 't', 'are left by a crash');
	$coordinator->start;
	ok($stage->wait_until("NOT $prepared", 3), 'and finished while other shards are frozen');
	$stage->shard($_)->thaw for 1, 2;
	$stage->recovers_ok('as are theirs when they thaw');
};

subtest 'reconcile_every' => sub {
	my $entries = $stage->sql('SELECT entry_table FROM global_index.index_partitions');
	my $is_whole = sub { "EXISTS (SELECT FROM global_index.locate('by_k', '$_[0]'))" };

	$stage->sql(q{ALTER INDEX by_k SET (reconcile_every = '1d')});
	$stage->wait_until('SELECT count(*) = 3 FROM global_index.schedule');
	$stage->sql("DELETE FROM $entries WHERE key1 IN ('ant', 'bee', 'cat')");
	$stage->shard(2)->stop;
	$stage->shard(3)->freeze;
	$stage->sql(q{UPDATE global_index.schedule SET reconciled = now() - interval '1 day' + interval '1 s'});
	$coordinator->restart;
	ok($stage->wait_until($is_whole->('ant')), 'keeps its schedule across a restart, whatever other shards do');

	$stage->wait_until(q{SELECT max(reconciled) > now() - interval '1 hour' FROM global_index.schedule});

	$stage->sql("DELETE FROM $entries WHERE key1 = 'ant'");
	$stage->shard(2)->start;
	$stage->shard(3)->thaw;
	ok($stage->wait_until($is_whole->('bee') . ' AND ' . $is_whole->('cat')), 'tries again where it failed');
	is($stage->entries('ant'), '', 'and only there');

	$stage->sql(q{SELECT global_index.reconcile('by_k'); ALTER INDEX by_k RESET (reconcile_every)});
};

subtest 'an interrupted build' => sub {
	my $states = q{SELECT string_agg(DISTINCT state, ',') FROM global_index.%s WHERE index_name = 'by_n'};
	my $build = $stage->stop_at('compare_entries_read',
		'CREATE INDEX CONCURRENTLY by_n ON t USING global (n) WITH (direct_writes = accept)');

	is($stage->sql(sprintf $states, $_), 'building', "$_: building while it runs") for qw(indexes watermarks);
	$stage->sql('SELECT pg_cancel_backend(' . $stage->await('compare_entries_read') . ')');
	is($build->finish, 'error 57014', 'it is cancelled');
	$stage->release('compare_entries_read');
	is($stage->sql(sprintf $states, $_), 'invalid', "$_: invalid afterwards") for qw(indexes watermarks);
	$stage->sql('REINDEX INDEX CONCURRENTLY by_n');
	$stage->recovers_ok('REINDEX completes it');
};

subtest 'the clock is set back' => sub {
	my $folder = PostgreSQL::Test::Utils::tempdir;
	local $ENV{SHIFTED_CLOCK} = "$folder/back";

	system_or_bail(qw(cc -shared -fPIC -o), "$folder/clock.so", dirname(__FILE__) . '/../lib/shifted_clock.c');
	$coordinator->stop;
	{
		local $ENV{LD_PRELOAD} = "$folder/clock.so";
		$coordinator->start;
	}
	$stage->wait_applied;
	append_to_file($ENV{SHIFTED_CLOCK}, '');

	# Unlike the stage's wait, a session's does not wake the worker.
	for my $id (20, 21)
	{
		$stage->on(2)->sql("INSERT INTO t VALUES (2, $id, 'late$id')");
		ok($stage->on(0)->wait_until("EXISTS (SELECT FROM global_index.locate('by_k', 'late$id'))"), 'polls go on');
	}
};

$stage->sql('DROP INDEX by_k');
is($stage->sql('TABLE global_index.schedule'), '', 'a schedule goes with its index');

subtest "a sweep that waits for a shard's table" => sub {
	my $user = GlobalIndex::Session->new($stage->shard(2));
	my $sql = <<~'SQL';
		SELECT bool_or(granted) FROM pg_locks WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock'
		GROUP BY pid HAVING bool_or(relation = 't'::regclass AND NOT granted)
		SQL

	$user->sql('BEGIN; SELECT FROM t');
	$stage->sql('DROP INDEX by_n');
	ok($stage->on(2)->ask_until($sql, 'f'), 'holds no lock that its users could deadlock with');
	$user->sql('COMMIT');
	ok($stage->wait_until('NOT EXISTS (TABLE global_index.leftover)'), 'and ends after them');
};

done_testing();
