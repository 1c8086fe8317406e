# The section that measures what counting for the view "advice" adds to a query.
package Bench::Advice;

use strict;
use warnings FATAL => 'all';

use Bench::Rounds qw(median);
use Time::HiRes qw(CLOCK_MONOTONIC clock_gettime time);

my $rows = 12_000;

# Two processes differ by more than is to be measured, so one session takes turns.
# The time of day has only whole microseconds, which is too coarse as well.
sub _compare
{
	my ($db, $report, $label, $query) = @_;
	my @settings = qw(on off);
	my %seconds;

	$query->() for 1 .. 20;
	my $deadline = time + 3 * $db->pace;

	while (time < $deadline || !%seconds)
	{
		for my $setting (@settings = reverse @settings)
		{
			$db->run("SET global_index.track_advice = $setting");
			for (1 .. 10)
			{
				my $started = clock_gettime(CLOCK_MONOTONIC);

				$query->();
				push @{ $seconds{$setting} }, clock_gettime(CLOCK_MONOTONIC) - $started;
			}
		}
	}
	$db->run('RESET global_index.track_advice');
	$report->ratio([ $label, median(@{ $seconds{on} }) ], [ 'not counted', median(@{ $seconds{off} }) ], 1.01);
	return;
}

sub _lookups
{
	my ($db, $report, $label, $table, $column) = @_;
	my $lookup = "SELECT * FROM $table WHERE $column =";
	my $prepared = $db->handle->prepare("$lookup ?");

	$db->run('SET plan_cache_mode = force_generic_plan');
	_compare($db, $report, "$label, counted for the advice, prepared", sub { $prepared->execute(int rand $rows) });
	_compare($db, $report, "$label, counted for the advice, unprepared",
		sub { $db->handle->do("$lookup " . int rand $rows) });
	$db->run('RESET plan_cache_mode');
	$db->value("SELECT calls FROM global_index.advice WHERE kind = 'missing_index' AND table_name = '$table'") > 40
	  or die "the lookups were not counted\n";
	return;
}

# Small partitions with B-trees make the fastest queries that are counted.
sub overhead
{
	my ($db, $report) = @_;

	$db->make_sharded('scattered', rows => $rows, shards => 4);
	$db->run(q{CALL on_shards_of('scattered', 'CREATE INDEX ON scattered (id)')});
	_lookups($db, $report, 'lookup on 4 shards', 'scattered', 'id');

	$db->run(
		'CREATE TABLE monthly (month int, ref int, PRIMARY KEY (ref, month)) PARTITION BY LIST (month)',
		(map { "CREATE TABLE monthly$_ PARTITION OF monthly FOR VALUES IN ($_)" } 0 .. 11),
		"INSERT INTO monthly SELECT i % 12, i FROM generate_series(0, $rows) i",
		'VACUUM ANALYZE monthly');
	_lookups($db, $report, 'lookup in 12 local partitions', 'monthly', 'ref');
	return;
}

1;
