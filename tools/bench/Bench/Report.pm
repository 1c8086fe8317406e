# Collects the figures, prints each as it comes, and writes the tables and the chart.
package Bench::Report;

use strict;
use warnings FATAL => 'all';

use Bench::Database;
use List::Util qw(first max min pairs);
use POSIX qw(ceil floor log10);

# Each table's name and headings.  A row is a list of cells, named by its first.
my @tables = (
	ratios => [ 'Work', 'Time', 'Baseline', 'Time', 'Ratio', 'At most', 'Met' ],
	loads => [ 'With 8 clients', 'Throughput', 'Of the baseline', '99th percentile' ],
	figures => [ 'Figure', 'Measured', 'At most', 'Met' ]);

sub new
{
	my ($class, $description) = @_;
	return bless { description => $description, ratios => [], loads => [], figures => [] }, $class;
}

# Starts from the rows of a published page, if they are of the same set-up.
sub resume
{
	my ($self, $page) = @_;
	my ($results) = join('', Bench::Database::lines_of($page))
	  =~ /^<!-- results -->\n\Q$self->{description}\E\n(.*)^<!-- end of results -->$/ms
	  or return;

	for my $table (pairs @tables)
	{
		my ($rows) = $results =~ /^\| \Q${\ $table->value->[0]}\E \|.*\n.*\n((?:\|.*\n)+)/m or next;
		$self->{ $table->key } = [ map { [/\| (.*?) (?=\|)/g] } split /\n/, $rows ];
	}
	return;
}

# Three significant digits, with no exponent.
sub _number
{
	my ($value) = @_;
	return $value == 0 ? 0 : sprintf '%.*f', max(0, 2 - floor(log10($value))), $value;
}

sub _duration
{
	my ($seconds) = @_;
	return $seconds < 1 ? _number($seconds * 1000) . ' ms' : _number($seconds) . ' s';
}

sub _verdict
{
	my ($value, $target) = @_;
	return !defined $target ? '' : $value <= $target ? 'yes' : '**no**';
}

sub _add
{
	my ($self, $table, $cells) = @_;
	my $rows = $self->{$table};

	$rows->[ (first { $rows->[$_][0] eq $cells->[0] } keys @$rows) // @$rows ] = $cells;
	printf "   %-62s %s\n", $cells->[0], join '  ', grep { length } @$cells[ 1 .. $#$cells ];
	return;
}

# $work and $against are each a label and seconds.  The target is optional.
sub ratio
{
	my ($self, $work, $against, $target) = @_;
	my $ratio = $work->[1] / $against->[1];

	$self->_add(
		ratios => [
			$work->[0], _duration($work->[1]), $against->[0], _duration($against->[1]),
			_number($ratio), $target // '', _verdict($ratio, $target) ]);
	return;
}

# A result of compare_clients() with several clients.
sub load
{
	my ($self, $label, $result, $against) = @_;

	$self->_add(loads => [
		$label, sprintf('%.0f/s', $result->{rate}),
		_number($result->{rate} / max($against->{rate}, 1)), _duration($result->{p99}) ]);
	return;
}

sub figure
{
	my ($self, $label, $value, $unit, $target) = @_;

	$self->_add(figures => [
		$label, _number($value) . $unit, defined $target ? "$target$unit" : '',
		_verdict($value, $target) ]);
	return;
}

sub _table
{
	my ($rows, @headings) = @_;

	return '' unless @$rows;
	return join '', "\n", map { '| ' . join(' | ', @$_) . " |\n" } \@headings,
	  [ ('---') x @headings ], @$rows;
}

# A bar for each ratio, from 1 on a logarithmic scale, and a tick at its target.
sub _chart
{
	my ($self) = @_;
	my @rows = @{ $self->{ratios} };
	my @logs = map { log10($_) } 0.5, 2, grep { length } map { @$_[ 4, 5 ] } @rows;
	my ($low, $high) = (floor(min @logs), ceil(max @logs));
	my ($top, $step, $width) = (64, 20, 980);
	my $bottom = $top + $step * @rows;
	my $x = sub { my ($ratio) = @_; sprintf '%.1f', 590 + 330 * (log10($ratio) - $low) / ($high - $low) };
	my $height = $bottom + 12;
	my $svg = <<~"SVG";
		<svg xmlns="http://www.w3.org/2000/svg" width="$width" height="$height" viewBox="0 0 $width $height" font-family="sans-serif" font-size="12">
		<rect width="100%" height="100%" fill="white"/>
		<text x="10" y="20" font-weight="bold">Time as a multiple of the baseline (less is faster)</text>
		<text x="10" y="38" fill="#555">A tick marks the target. Blue: met. Orange: missed. Grey: no target.</text>
		SVG

	for my $tick (map { 10**$_ } $low .. $high)
	{
		my $at = $x->($tick);
		$svg .= qq{<path d="M$at $top V$bottom" stroke="#bbb"/>\n}
		  . qq{<text x="$at" y="${\ ($top - 6)}" text-anchor="middle">$tick</text>\n};
	}
	for my $i (0 .. $#rows)
	{
		my ($work, undef, $baseline, undef, $ratio, $target, $met) = @{ $rows[$i] };
		my $y = $top + $step * $i + $step / 2;
		my $colour = $met eq '' ? '#999' : $met eq 'yes' ? '#36c' : '#e70';

		$svg .= sprintf qq{<text x="580" y="%d" text-anchor="end">%s <tspan fill="#777">/ %s</tspan></text>\n},
		  $y + 4, map { tr/`//dr } $work, $baseline;
		$svg .= sprintf qq{<path d="M%s %d H%s" stroke="%s" stroke-width="12"/>\n},
		  $x->(1), $y, $x->($ratio), $colour;
		$svg .= sprintf qq{<path d="M%s %d v16" stroke="black" stroke-width="2"/>\n}, $x->($target), $y - 8
		  if length $target;
		$svg .= sprintf qq{<text x="%d" y="%d" text-anchor="end">%s</text>\n}, $width - 10, $y + 4, $ratio;
	}
	return "$svg</svg>\n";
}

sub save
{
	my ($self, $folder) = @_;
	my %files = (
		'performance.svg' => $self->_chart,
		'results.md' => "$self->{description}\n\n![Each time as a multiple of its baseline](performance.svg)\n"
		  . join '', map { _table($self->{ $_->key }, @{ $_->value }) } pairs @tables);

	for my $name (keys %files)
	{
		open my $file, '>', "$folder/$name" or die "cannot write $folder/$name: $!\n";
		print $file $files{$name};
		close $file or die "cannot write $folder/$name: $!\n";
	}
	return;
}

1;
