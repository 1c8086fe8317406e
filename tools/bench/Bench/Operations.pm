# The sections that measure what an administrator does, and the worker.
package Bench::Operations;

use strict;
use warnings FATAL => 'all';

use Bench::Database;
use Bench::Rounds qw(compare_tasks);
use List::Util qw(sum0);
use Time::HiRes qw(sleep time);

# Makes the table "listing" with a unique index.  Returns the seconds for a
# B-tree on the same rows, for the index, and for verify.
sub time_build
{
	my ($db, $rows, $rounds) = @_;
	my $create = sub {
		my ($name, $definition) = @_;
		$db->run("DROP INDEX IF EXISTS $name");
		$db->settle;
		return $db->timed("CREATE UNIQUE INDEX $name ON $definition");
	};

	$db->make_plain('whole', $rows);
	$db->make_sharded('listing', rows => $rows);
	return compare_tasks(
		$rounds,
		btree => sub { $create->('whole_vin', 'whole (vin)') },
		build => sub { $create->('listing_vin', 'listing USING global (vin)') },
		verify => sub {
			$db->settle;
			my $started = time;
			$db->value("SELECT count(*) FROM global_index.verify('listing_vin')") == 0
			  or die "verify found faults in a new index\n";
			return time - $started;
		});
}

sub build
{
	my ($db, $report) = @_;
	my $seconds = time_build($db, $db->rows, 3);
	my $btree = [ 'building a B-tree', $seconds->{btree} ];

	$report->ratio([ 'build a unique index', $seconds->{build} ], $btree, 4);
	$report->ratio([ '`verify`', $seconds->{verify} ], $btree, 4);
	return;
}

sub detach
{
	my ($db, $report) = @_;
	my $columns = $db->value('SELECT listing_columns()');
	my %ids = (small => [ 0, 1000 ], big => [ 1000, 1000 + $db->rows ]);

	$db->run(
		'CALL need_shards(1)',
		"CREATE TABLE listing ($columns) PARTITION BY RANGE (id)",
		"CREATE UNIQUE INDEX ON listing USING global (vin) WITH (row_key = 'dealer_id, id')");
	$db->run(
		"CALL load_shard('shard1', '$_', listings($ids{$_}[0], $ids{$_}[1]))",
		"CREATE FOREIGN TABLE $_ ($columns) SERVER shard1")
	  for keys %ids;

	my $detach = sub {
		my ($name) = @_;
		$db->run("ALTER TABLE listing ATTACH PARTITION $name FOR VALUES FROM ($ids{$name}[0]) TO ($ids{$name}[1])");

		# DETACH would wait for a batch of the sweep that the one before it began.
		$db->run(q{CALL wait_until('SELECT count(*) = 1 FROM global_index.member', '10min')});
		$db->settle;

		# The first flush after a large load would time the disk's recovery from it.
		$db->run("COMMENT ON FOREIGN TABLE $name IS 'attached $_'") for 1 .. 3;
		return $db->timed("ALTER TABLE listing DETACH PARTITION $name");
	};
	my $seconds = compare_tasks(5, small => sub { $detach->('small') }, big => sub { $detach->('big') });

	$report->ratio([ '`DETACH` a partition as large as the table', $seconds->{big} ],
		[ '1,000 rows', $seconds->{small} ], 2);
	return;
}

# The seconds that these processes have spent on a processor.
sub _worker_cpu
{
	my (@pids) = @_;
	return sum0(map { (split ' ', (Bench::Database::lines_of("/proc/$_/schedstat"))[0])[0] } @pids) / 1e9;
}

sub _percent_of_a_core
{
	my ($db, @pids) = @_;
	my ($started, $used) = (time, _worker_cpu(@pids));

	sleep 5 * $db->pace;
	return 100 * (_worker_cpu(@pids) - $used) / (time - $started);
}

# The seconds from the start of the postmaster until every partition is ready.
sub _restart
{
	my ($db, $mode) = @_;
	my $data = $db->folder . '/coordinator';

	$db->run('CHECKPOINT');
	$db->handle->disconnect;
	system('pg_ctl', 'restart', '--silent', "--mode=$mode", "--pgdata=$data", "--log=$data.log") == 0
	  or die "could not restart the coordinator\n";
	$db->reconnect;
	$db->run('CALL wait_ready()');
	return $db->value('SELECT extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())');
}

sub worker
{
	my ($db, $report) = @_;

	$db->make_sharded('listing');
	$db->run('CREATE UNIQUE INDEX IF NOT EXISTS listing_vin ON listing USING global (vin)',
		"CREATE INDEX ON listing USING global (make, model, price) WITH (mode = 'async')");
	$db->settle;

	my $seconds = compare_tasks(3,
		clean => sub { _restart($db, 'fast') },
		crash => sub { _restart($db, 'immediate') });

	$report->figure('all 32 partitions `ready` after a restart', $seconds->{clean}, ' s', 2);
	$report->figure('all 32 partitions `ready` after a crash', $seconds->{crash}, ' s', 2);

	sleep 2 * $db->pace;
	my @pids = $db->column(q{SELECT pid FROM pg_stat_activity WHERE backend_type ~ '^global_index (worker|launcher)'})
	  or die "found no worker\n";
	$report->figure('idle worker with 32 shards, of one core', _percent_of_a_core($db, @pids), '%', 3);
	return;
}

# The processes on the shards count too.
sub idle
{
	my ($db, $report) = @_;
	my $columns = $db->value('SELECT listing_columns()');
	my $measure = sub {
		my ($indexes) = @_;

		$db->run(q{CALL wait_until('NOT EXISTS (TABLE global_index.leftover)')});
		$db->settle;
		sleep 5 * $db->pace;
		my @pids = $db->column(<<~'SQL');
			SELECT on_fleet($$SELECT pid FROM pg_stat_activity
							  WHERE backend_type ~ '^global_index' OR application_name = 'global_index worker'$$)
			SQL
		$report->figure("256 idle partitions on 4 servers, $indexes, of one core", _percent_of_a_core($db, @pids), '%', 7);
	};

	$db->run('CALL need_shards(4)', "CREATE TABLE idle ($columns) PARTITION BY LIST (dealer_id)");
	for my $server (1 .. 4)
	{
		my @numbers = grep { 1 + $_ % 4 == $server } 0 .. 255;
		my $tables = join ';', map { "CREATE TABLE idle_$_ ($columns, PRIMARY KEY (dealer_id, id))" } @numbers;

		$db->run("SELECT on_shard('shard$server', '$tables')",
			map { "CREATE FOREIGN TABLE idle_$_ PARTITION OF idle FOR VALUES IN ($_) SERVER shard$server" } @numbers);
	}
	$db->run('CREATE UNIQUE INDEX ON idle USING global (vin)');
	$measure->('a `sync` index');
	$db->run("CREATE INDEX ON idle USING global (price) WITH (mode = 'async')");
	$measure->('also an `async` one');
	return;
}

1;
