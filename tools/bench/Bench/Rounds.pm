# Compares kinds of work in interleaved rounds, so that whatever slows the
# machine for a while slows them all.
package Bench::Rounds;

use strict;
use warnings FATAL => 'all';

use Bench::Pgbench;
use Exporter 'import';
use List::Util qw(all pairkeys pairs sum);
use POSIX qw(ceil);
use Time::HiRes qw(sleep);

our @EXPORT_OK = qw(compare_clients compare_tasks median percentile start_warm);

sub percentile
{
	my ($share, @values) = @_;
	return (sort { $a <=> $b } @values)[ ceil($share * @values) - 1 ];
}

sub median
{
	my (@values) = @_;
	return percentile(0.5, @values);
}

# Starts a pgbench, and pauses it once it has stopped making connections to shards,
# and has run for the seconds of the parameter "warm" after that.
sub start_warm
{
	my ($db, %params) = @_;
	my $client = Bench::Pgbench->start($db, %params);
	my ($before, $after) = (-1, -2);

	$client->warm_up(0.1);
	while ($after != $before)
	{
		$client->warm_up(0.2);
		($before, $after) = ($after, $db->connections);
	}
	$client->warm_up($params{warm} * $db->pace) if $params{warm};
	return $client;
}

# Takes pairs of a name and a script, or a name and Bench::Pgbench's parameters.
# Options: those parameters, rounds, seconds (of each) and rest (between them).
# Returns for each name its latency, p99 and rate.
sub compare_clients
{
	my ($db, $options, @variants) = @_;
	my $seconds = ($options->{seconds} // 0.13) * $db->pace;
	my %results;

	# Rounds that are too short for a whole transaction are run again, longer.
	for my $attempt (0 .. 4)
	{
		my $rounds = _take_turns($db, { %$options, seconds => $seconds * 4**$attempt }, @variants);

		%results = map { $_ => scalar _summarize(@{ $rounds->{$_} }) } keys %$rounds;
		return \%results if all { defined } values %results;
	}
	die 'no transaction ended in time: ', join(', ', grep { !$results{$_} } keys %results), "\n";
}

sub _take_turns
{
	my ($db, $options, @variants) = @_;
	my @names = pairkeys @variants;
	my %clients = map {
		$_->key => start_warm($db, %$options, ref $_->value ? %{ $_->value } : (script => $_->value))
	} pairs @variants;

	for (1 .. $options->{rounds} // 11)
	{
		for my $name (@names)
		{
			$clients{$name}->measure($options->{seconds});
			sleep $options->{rest} // 0.005;
		}
		@names = reverse @names;
	}
	return { map { $_ => [ $clients{$_}->finish ] } @names };
}

sub _summarize
{
	my (@rounds) = @_;
	my @latencies = grep { @$_ } map { $_->{latencies} } @rounds;

	return if 2 * @latencies < @rounds;
	return {
		latency => median(map { sum(@$_) / @$_ } @latencies),
		p99 => percentile(0.99, map { @$_ } @latencies),
		rate => median(map { @{ $_->{latencies} } / $_->{seconds} } @rounds) };
}

# Takes pairs of a name and a function that does something once and returns its
# seconds.  Calls them in that order in each round; returns each one's median.
sub compare_tasks
{
	my ($rounds, @tasks) = @_;
	my %seconds;

	for (1 .. $rounds)
	{
		push @{ $seconds{ $_->key } }, $_->value->() for pairs @tasks;
	}
	return { map { $_ => median(@{ $seconds{$_} }) } keys %seconds };
}

1;
