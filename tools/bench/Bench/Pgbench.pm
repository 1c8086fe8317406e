# One pgbench process that can be paused, so that it keeps its connections and
# their caches while other work is measured.
package Bench::Pgbench;

use strict;
use warnings FATAL => 'all';

use Bench::Database;
use POSIX qw(WNOHANG _exit);
use Time::HiRes qw(sleep time);

my $serial = 0;

# Parameters: script, clients (1), unprepared, setting (as name=value), and rows (the database's).
#
# A script can use :id, :dealer and :vin of a random listing, and :new_id,
# :new_dealer and :new_vin, which no listing has had.  It writes text as ':vin'.
# Each line "\next" gives the last three new values.
sub start
{
	my ($class, $db, %params) = @_;
	my $prefix = $db->folder . '/pgbench' . ++$serial;
	my $clients = $params{clients} // 1;
	my $script = _with_variables($params{script}, $params{rows} // $db->rows);
	my $first_id = $script =~ /:new_/ ? $db->unused_ids : 0;

	# A parameter takes no quotes.
	$script =~ s/'(:\w+)'/$1/g unless $params{unprepared};
	open my $file, '>', "$prefix.sql" or die "cannot write $prefix.sql: $!\n";
	print $file $script;
	close $file;

	my $pid = fork // die "cannot fork: $!\n";
	if ($pid == 0)
	{
		$ENV{PGOPTIONS} = "-c $params{setting}" if $params{setting};
		open STDOUT, '>', "$prefix.out" or _exit(1);
		open STDERR, '>&', \*STDOUT or _exit(1);
		exec('pgbench', '--no-vacuum', '--time=86400', "--client=$clients", "--file=$prefix.sql",
			'--protocol=' . ($params{unprepared} ? 'simple' : 'prepared'),
			'--max-tries=20', '--log', "--log-prefix=$prefix", '--define=count=0',
			"--define=first=$first_id") or _exit(1);
	}
	my $self = bless { pid => $pid, prefix => $prefix, windows => [] }, $class;

	# By the time that it opens its log, it can take the alarm that finish() sends.
	until (-e "$prefix.$pid")
	{
		$self->_fail if waitpid($pid, WNOHANG) != 0;
		sleep 0.01;
	}
	return $self;
}

# These follow marketplace.sql.  Only what a script uses is computed.
sub _with_variables
{
	my ($script, $rows) = @_;
	my $vin = sub { my ($id) = @_; "10000000000000000 + $id * 2654435761 % 9999999967" };
	my $variables = <<~"SCRIPT";
		\\set id random(0, $rows - 1)
		\\set dealer :id % 1024
		\\set vin ${\ $vin->(':id')}
		SCRIPT
	my $next = <<~"SCRIPT";
		\\set count :count + 1
		\\set new_id :first + :count * 8 + :client_id
		\\set new_dealer random(0, 1023)
		\\set new_vin ${\ $vin->(':new_id')}
		SCRIPT

	return $variables . ($script =~ /:new_/ ? $next : '') . $script =~ s/^\\next\n/$next/gmr;
}

sub pause
{
	my ($self) = @_;

	$self->_fail if waitpid($self->{pid}, WNOHANG) != 0;
	kill 'STOP', $self->{pid};
	return;
}

sub resume
{
	my ($self) = @_;
	kill 'CONT', $self->{pid};
	return;
}

# Lets it run for some seconds that do not count.
sub warm_up
{
	my ($self, $seconds) = @_;

	$self->resume;
	sleep $seconds;
	$self->pause;
	return;
}

# Lets it run for one round.
sub measure
{
	my ($self, $seconds) = @_;
	my $from = time;

	$self->warm_up($seconds);
	push @{ $self->{windows} }, { from => $from, to => time, latencies => [] };
	return;
}

# Ends it.  Returns for each round its length in seconds, and the latencies of
# the transactions that began and ended within it.
sub finish
{
	my ($self) = @_;
	my $pid = $self->{pid};

	# To pgbench an alarm means that its time is up.
	kill $_, $pid for qw(ALRM CONT);
	waitpid $pid, 0;
	$self->_fail if $?;
	delete $self->{pid};

	for my $line (Bench::Database::lines_of("$self->{prefix}.$pid"))
	{
		my (undef, undef, $microseconds, undef, $seconds, $fraction) = split ' ', $line;
		die "a transaction of pgbench failed: $line" if $microseconds !~ /^\d+$/;
		my ($latency, $end) = ($microseconds / 1e6, $seconds + $fraction / 1e6);

		push @{ $_->{latencies} }, $latency
		  for grep { $end - $latency >= $_->{from} && $end <= $_->{to} } @{ $self->{windows} };
	}
	unlink "$self->{prefix}.$pid";
	return map { { seconds => $_->{to} - $_->{from}, latencies => $_->{latencies} } }
	  @{ $self->{windows} };
}

sub _fail
{
	my ($self) = @_;

	delete $self->{pid};
	die "pgbench failed:\n", map { Bench::Database::lines_of("$self->{prefix}.$_") } qw(sql out);
}

sub DESTROY
{
	my ($self) = @_;

	return unless $self->{pid};
	local $? = 0;
	kill 'KILL', $self->{pid};
	waitpid $self->{pid}, 0;
	return;
}

1;
