# Runs sections of the benchmark on the servers that tools/bench/run has started.
# Exits with a failure if a section cannot be measured, not if it misses a target.
use strict;
use warnings FATAL => 'all';

use FindBin;
use lib $FindBin::Bin;

use Bench::Database;
use Bench::Limits;
use Bench::Operations;
use Bench::Reads;
use Bench::Report;
use Bench::Writes;
use Getopt::Long;
use List::Util qw(pairkeys);

my @usual = (
	reads => \&Bench::Reads::by_alternate_key,
	local => \&Bench::Reads::local_partitions,
	writes => \&Bench::Writes::single_rows,
	bulk => \&Bench::Writes::bulk,
	lag => \&Bench::Writes::lag,
	split => \&Bench::Writes::hot_key,
	build => \&Bench::Operations::build,
	detach => \&Bench::Operations::detach,
	worker => \&Bench::Operations::worker,
	shards => \&Bench::Reads::by_shard_count);
my @optional = (
	large => \&Bench::Limits::large,
	memory => \&Bench::Limits::memory,
	churn => \&Bench::Limits::churn);
my %sections = (@usual, @optional);
my @names = pairkeys @usual, @optional;

my %options = (rows => 1_000_000, pace => 1);
GetOptions(\%options, qw(rows=i pace=f folder=s publish check)) or exit 2;
die "ROWS must be from 2048 to 100000000\n" if $options{rows} < 2048 || $options{rows} > 1e8;
die "PACE must be above 0\n" if $options{pace} <= 0;

my @wanted = map { $_ eq 'all' ? @names : $_ } @ARGV ? @ARGV : pairkeys @usual;
$sections{$_} or die "there is no section \"$_\"; there are: @names\n" for @wanted;
exit 0 if $options{check};

STDOUT->autoflush(1);
$SIG{INT} = $SIG{TERM} = $SIG{HUP} = sub { exit 130 };

my $db = Bench::Database->new(%options);
my $report = Bench::Report->new($db->describe);
my $failures = 0;

$report->resume('docs/performance.md') if $options{publish};
for my $name (@wanted)
{
	my $started = time;

	print "== $name\n";
	eval { $sections{$name}->($db, $report); 1 } or do
	{
		warn "section $name failed: $@";
		$failures++;
		$db->reconnect;
	};
	$db->drop_tables;
	printf "   (%d s)\n", time - $started;
}
$report->save($options{folder});
exit($failures ? 1 : 0);
