# Prints each figure as it comes, and adds it to the journal that report.pl reads.
package Bench::Report;

use strict;
use warnings FATAL => 'all';

use IO::Handle;
use JSON::PP;
use List::Util qw(max);
use POSIX qw(floor log10);

# $descriptor is that of the open journal.
sub new
{
	my ($class, $description, $descriptor) = @_;
	my $journal = IO::Handle->new_from_fd($descriptor, 'a') or die "cannot write the journal: $!\n";

	$journal->autoflush(1);
	return bless { description => $description, journal => $journal }, $class;
}

# Names the heading for the figures that follow.
sub begin
{
	my ($self, $topic) = @_;
	$self->{topic} = $topic;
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

# The first cell names the row.  The rest is given if there may be a target.
sub _add
{
	my ($self, $table, $cells, $value, $target, $unit) = @_;
	my %row = (%$self{qw(description topic)}, table => $table, cells => $cells);

	@row{qw(target met)} = ($target . ($unit // ''), $value <= $target ? 1 : 0) if defined $target;
	$self->{journal}->print(JSON::PP->new->canonical->encode(\%row), "\n") or die "cannot write the journal: $!\n";
	printf "   %-68s %s%s\n", $cells->[0], join('  ', @$cells[ 1 .. $#$cells ]),
	  defined $target ? "  (at most $row{target}: " . ($row{met} ? 'met)' : 'MISSED)') : '';
	return;
}

# $work and $against are each a label and seconds.  The target is optional.
sub ratio
{
	my ($self, $work, $against, $target) = @_;
	my $ratio = $work->[1] / $against->[1];

	$self->_add(ratios => [ $work->[0], _duration($work->[1]), $against->[0], _duration($against->[1]), _number($ratio) ],
		$ratio, $target);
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

# The bytes for each row in a global index, and in B-trees on the same columns.
sub size
{
	my ($self, $label, @bytes) = @_;
	$self->_add(sizes => [ $label, map { _number($_) } @bytes ]);
	return;
}

sub figure
{
	my ($self, $label, $value, $unit, $target) = @_;
	$self->_add(figures => [ $label, _number($value) . $unit ], $value, $target, $unit);
	return;
}

1;
