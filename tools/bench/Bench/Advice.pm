# The section that measures what counting for the view "advice" adds to a query.
package Bench::Advice;

use strict;
use warnings FATAL => 'all';

use Bench::Rounds qw(median);
use Time::HiRes qw(time);

# Two processes differ by more than is to be measured, so one session takes turns.
sub _compare
{
	my ($db, $report, $label, $query) = @_;
	my $deadline = time + 4 * $db->pace;
	my @settings = qw(on off);
	my %seconds;

	$query->() for 1 .. 20;
	while (time < $deadline)
	{
		for my $setting (@settings = reverse @settings)
		{
			$db->run("SET global_index.track_advice = $setting");
			for (1 .. 10)
			{
				my $started = time;

				$query->();
				push @{ $seconds{$setting} }, time - $started;
			}
		}
	}
	$db->run('RESET global_index.track_advice');
	$report->ratio([ $label, median(@{ $seconds{on} }) ], [ 'not counted', median(@{ $seconds{off} }) ], 1.01);
	return;
}

# Small local partitions with B-trees make the fastest query that is counted.
sub overhead
{
	my ($db, $report) = @_;
	my $rows = 12_000;
	my $lookup = 'SELECT * FROM monthly WHERE ref =';

	$db->run(
		'CREATE TABLE monthly (month int, ref int, PRIMARY KEY (ref, month)) PARTITION BY LIST (month)',
		(map { "CREATE TABLE monthly$_ PARTITION OF monthly FOR VALUES IN ($_)" } 0 .. 11),
		"INSERT INTO monthly SELECT i % 12, i FROM generate_series(0, $rows) i",
		'VACUUM ANALYZE monthly',
		'SET plan_cache_mode = force_generic_plan');
	my $prepared = $db->handle->prepare("$lookup ?");

	_compare($db, $report, 'lookup in 12 partitions, counted for the advice, prepared',
		sub { $prepared->execute(int rand $rows) });
	_compare($db, $report, 'lookup in 12 partitions, counted for the advice, unprepared',
		sub { $db->handle->do("$lookup " . int rand $rows) });
	$db->run('RESET plan_cache_mode');
	$db->value(q{SELECT calls FROM global_index.advice WHERE kind = 'missing_index' AND table_name = 'monthly'}) > 40
	  or die "the lookups were not counted\n";
	return;
}

1;
