# usage: perl tools/bench/report.pl [--publish]
#
# Makes the tables and the chart in results/bench/ from the figures there, with
# the targets.  --publish also puts them into docs/performance.md, without.
use strict;
use warnings FATAL => 'all';

use FindBin;
use Getopt::Long;
use JSON::PP;
use List::Util qw(any max min pairs);
use POSIX qw(ceil floor log10);

my @topics = ('Local partitions', 'Reads on shards', 'Writes on shards', 'Operations');
my @tables = (
	ratios => [ 'Work', 'Time', 'Baseline', 'Time', 'Ratio' ],
	loads => [ 'With 8 clients', 'Throughput', 'Of the baseline', '99th percentile' ],
	sizes => [ 'Bytes for each row', 'Global index', 'B-tree' ],
	figures => [ 'Figure', 'Measured' ]);

sub read_file
{
	my ($path) = @_;

	open my $file, '<', $path or die "cannot read $path: $!\n";
	my $text = do { local $/ = undef; <$file> };
	close $file;
	return $text;
}

sub write_file
{
	my ($path, $text) = @_;

	open my $file, '>', $path or die "cannot write $path: $!\n";
	print $file $text;
	close $file or die "cannot write $path: $!\n";
	return;
}

# The latest measurement of each figure, on the set-up of the last one.
sub read_rows
{
	my ($path) = @_;
	my @all = map { decode_json($_) } split /\n/, read_file($path) or die "$path is empty\n";
	my (@rows, %places);

	for my $row (grep { $_->{description} eq $all[-1]{description} } @all)
	{
		$rows[ $places{ $row->{table} }{ $row->{cells}[0] } //= @rows ] = $row;
	}
	return @rows;
}

sub rows_of
{
	my ($topic, $table, @rows) = @_;
	return grep { $_->{topic} eq $topic && $_->{table} eq $table } @rows;
}

sub table
{
	my ($headings, @rows) = @_;
	my $has_targets = any { $_->{target} } @rows;
	my @lines = ([ @$headings, $has_targets ? ('At most', 'Met') : () ]);

	return '' unless @rows;
	push @lines, [ map { $_ == 0 || $lines[0][$_] eq 'Baseline' ? '---' : '--:' } keys @{ $lines[0] } ];
	push @lines, map {
		[ @{ $_->{cells} }, $_->{target} ? ($_->{target}, $_->{met} ? 'yes' : '**no**') : $has_targets ? ('', '') : () ]
	} @rows;
	return join '', "\n", map { '| ' . join(' | ', @$_) . " |\n" } @lines;
}

sub page
{
	my (@rows) = @_;
	my $page = "$rows[0]{description}\n\n![Each time as a multiple of its baseline](performance.svg)\n";

	for my $topic (@topics)
	{
		my $text = join '', map { table($_->value, rows_of($topic, $_->key, @rows)) } pairs @tables;
		$page .= "\n### $topic\n$text" if $text;
	}
	return $page;
}

# A bar for each ratio, from 1 on a logarithmic scale, and a tick at its target.
sub chart
{
	my (@all) = @_;
	my @lines = map { my @rows = rows_of($_, 'ratios', @all); @rows ? ($_, @rows) : () } @topics;
	my @logs = map { log10($_) } 0.5, 2, map { ($_->{cells}[4], $_->{target} // ()) } grep { ref } @lines;
	my ($low, $high) = (floor(min @logs), ceil(max @logs));
	my ($top, $step, $width) = (48, 20, 980);
	my $bottom = $top + $step * @lines;
	my $x = sub { my ($ratio) = @_; sprintf '%.1f', 590 + 330 * (log10($ratio) - $low) / ($high - $low) };
	my $height = $bottom + 12;
	my $legend = (any { $_->{target} } @all) ? '. A tick marks the target; orange misses it.' : '';
	my $svg = <<~"SVG";
		<svg xmlns="http://www.w3.org/2000/svg" width="$width" height="$height" viewBox="0 0 $width $height" font-family="sans-serif" font-size="12">
		<rect width="100%" height="100%" fill="white"/>
		<text x="10" y="20" font-weight="bold">Time as a multiple of the baseline (less is faster)$legend</text>
		SVG

	for my $tick (map { 10**$_ } $low .. $high)
	{
		my $at = $x->($tick);
		$svg .= qq{<path d="M$at $top V$bottom" stroke="#bbb"/>\n}
		  . qq{<text x="$at" y="${\ ($top - 6)}" text-anchor="middle">$tick</text>\n};
	}
	for my $i (keys @lines)
	{
		my ($row, $y) = ($lines[$i], $top + $step * $i + $step / 2);

		if (!ref $row)
		{
			$svg .= sprintf qq{<text x="580" y="%d" text-anchor="end" font-weight="bold">%s</text>\n}, $y + 4, $row;
			next;
		}
		my ($work, undef, $baseline, undef, $ratio) = @{ $row->{cells} };

		$svg .= sprintf qq{<text x="580" y="%d" text-anchor="end">%s <tspan fill="#777">/ %s</tspan></text>\n},
		  $y + 4, map { tr/`//dr } $work, $baseline;
		$svg .= sprintf qq{<path d="M%s %d H%s" stroke="%s" stroke-width="12"/>\n},
		  $x->(1), $y, $x->($ratio), $row->{target} && !$row->{met} ? '#e70' : '#36c';
		$svg .= sprintf qq{<path d="M%s %d v16" stroke="black" stroke-width="2"/>\n}, $x->($row->{target}), $y - 8
		  if $row->{target};
		$svg .= sprintf qq{<text x="%d" y="%d" text-anchor="end">%s</text>\n}, $width - 10, $y + 4, $ratio;
	}
	return "$svg</svg>\n";
}

GetOptions(publish => \my $publish) or exit 2;
chdir "$FindBin::Bin/../.." or die "cannot find the checkout: $!\n";
my @rows = read_rows('results/bench/figures.jsonl');

write_file('results/bench/results.md', page(@rows));
write_file('results/bench/performance.svg', chart(@rows));
printf "Targets met: %d of %d. The tables, the chart and the servers' logs are in results/bench/.\n",
  scalar(grep { $_->{met} } @rows), scalar(grep { $_->{target} } @rows);
exit unless $publish;

delete $_->{target} for @rows;
my $text = read_file('docs/performance.md');

$text =~ s/^<!-- results -->\n\K.*(?=^<!-- end of results -->$)/page(@rows)/mse
  or die "docs/performance.md has no markers for the results\n";
write_file('docs/performance.md', $text);
write_file('docs/performance.svg', chart(@rows));
print "Updated docs/performance.md and its chart.\n";
