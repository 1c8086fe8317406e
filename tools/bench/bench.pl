# Runs sections of the benchmark on the servers that tools/bench/run has started.
# Exits with a failure if a section cannot be measured, not if it misses a target.
use strict;
use warnings FATAL => 'all';

use FindBin;
use lib $FindBin::Bin;

use Bench::Advice;
use Bench::Database;
use Bench::Limits;
use Bench::Local;
use Bench::Operations;
use Bench::Reads;
use Bench::Report;
use Bench::Routing;
use Bench::Writes;
use Getopt::Long;
use List::Util qw(max pairkeys pairs);

# Each group has the heading of its results, and then its sections.  They share
# their tables, and each leaves them fit for those after it.  What matters most
# comes first, in case the run is cut short.
my @usual = (
	[ 'Local partitions', local => \&Bench::Local::single_rows, keys => \&Bench::Local::as_key ],
	[ 'Local partitions', space => \&Bench::Local::space ],
	[ 'Local partitions', copy => \&Bench::Local::copy ],
	[ 'Local partitions', scale => \&Bench::Local::large ],
	[ 'Writes on shards', delete => \&Bench::Routing::large_delete ],
	[ 'Reads on shards', fallbacks => \&Bench::Routing::fallbacks ],
	[ 'Reads on shards', routed => \&Bench::Routing::by_row_key, reads => \&Bench::Reads::by_alternate_key ],
	[   'Writes on shards',
		writes => \&Bench::Writes::single_rows,
		commit => \&Bench::Writes::commit,
		bulk => \&Bench::Writes::bulk,
		kinds => \&Bench::Writes::other_kinds,
		lag => \&Bench::Writes::lag ],
	[ 'Writes on shards', distance => \&Bench::Writes::distance ],
	[ 'Operations', advice => \&Bench::Advice::overhead ],
	[ 'Operations', build => \&Bench::Operations::build, worker => \&Bench::Operations::worker ],
	[ 'Operations', idle => \&Bench::Operations::idle ],
	[ 'Reads on shards', shards => \&Bench::Reads::by_shard_count ],
	[ 'Reads on shards', partitions => \&Bench::Reads::by_partition_count ]);
my @optional = (
	[ 'Writes on shards', split => \&Bench::Writes::hot_key ],
	[ 'Operations', detach => \&Bench::Operations::detach ],
	[ 'Operations', large => \&Bench::Limits::large ],
	[ 'Operations', memory => \&Bench::Limits::memory ],
	[ 'Operations', churn => \&Bench::Limits::churn ]);

sub names_in
{
	my (@groups) = @_;
	return map { pairkeys @$_[ 1 .. $#$_ ] } @groups;
}

my %options = (rows => 1_000_000, pace => 1);
GetOptions(\%options, qw(rows=i pace=f folder=s journal=i publish check)) or exit 2;
die "ROWS must be from 2048 to 100000000\n" if $options{rows} < 2048 || $options{rows} > 1e8;
die "PACE must be above 0\n" if $options{pace} <= 0;

my @names = names_in(@usual, @optional);
my %is_usual = map { $_ => 1 } names_in(@usual);
my %wanted = map { $_ => 1 } map { $_ eq 'all' ? @names : $_ } @ARGV ? @ARGV : keys %is_usual;

for my $name (keys %wanted)
{
	die "there is no section \"$name\"; there are: @names\n" unless grep { $_ eq $name } @names;
}
exit 0 if $options{check};

STDOUT->autoflush(1);
$SIG{INT} = $SIG{TERM} = $SIG{HUP} = sub { exit 130 };

my $db = Bench::Database->new(%options);
my $report = Bench::Report->new($db->describe, $options{journal});
my @failed;

for my $group (@usual, @optional)
{
	my ($topic, @sections) = @$group;
	my $has_leftovers = 1;

	for my $section (grep { $wanted{ $_->key } } pairs @sections)
	{
		my ($name, $measure) = @$section;
		my $started = time;

		print "== $name\n";
		$report->begin($topic);
		eval {
			# A statement that hangs must not keep the later sections from running.
			$db->limit_statements($is_usual{$name} ? 180 * max(1, $db->rows / 1e6) : 0);
			$db->drop_tables if $has_leftovers;
			$has_leftovers = 0;
			$measure->($db, $report);
			1;
		} or do
		{
			warn "section $name failed: $@";
			push @failed, $name;
			$has_leftovers = 1;
		};
		printf "   (%d s; %.1f min in all)\n", time - $started, (time - $^T) / 60;
	}
}
die "these sections failed: @failed\n" if @failed;
