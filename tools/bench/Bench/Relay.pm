# A relay on the loopback interface that makes one of the benchmark's servers
# seem further away.
package Bench::Relay;

use strict;
use warnings FATAL => 'all';

use IO::Select;
use IO::Socket::INET;
use List::Util qw(max);
use POSIX qw(_exit);
use Socket qw(IPPROTO_TCP TCP_NODELAY);
use Time::HiRes qw(time);

# Returns a port that leads to the given one, and holds back each answer for
# some seconds.  The relay ends soon after this process.
sub start
{
	my ($port, $delay) = @_;
	my $parent = $$;
	my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 128, Timeout => 1)
	  or die "cannot listen: $!\n";

	_in_child(sub {
		$SIG{CHLD} = 'IGNORE';
		while (getppid == $parent)
		{
			my $client = $listener->accept or next;
			_in_child(sub { _relay($client, $port, $delay) });
		}
	});
	return $listener->sockport;
}

# The child must not run destructors, which would close the parent's sessions.
sub _in_child
{
	my ($work) = @_;

	return if fork // die "cannot fork: $!\n";
	$SIG{$_} = 'DEFAULT' for qw(INT TERM HUP);
	return _exit(eval { $work->(); 1 } ? 0 : 1);
}

sub _relay
{
	my ($client, $port, $delay) = @_;
	my $server = IO::Socket::INET->new("127.0.0.1:$port") or return;
	my $sockets = IO::Select->new($client, $server);
	my @held;

	$_->setsockopt(IPPROTO_TCP, TCP_NODELAY, 1) for $client, $server;
	while ($sockets->exists($server) || @held)
	{
		for my $socket ($sockets->can_read(@held ? max(0, $held[0]{due} - time) : undef))
		{
			my $length = sysread $socket, my ($bytes), 65536;

			if ($socket == $client) { $length ? print {$server} $bytes : return }
			elsif ($length) { push @held, { due => time + $delay, bytes => $bytes } }
			else { $sockets->remove($server) }
		}
		print {$client} shift(@held)->{bytes} while @held && $held[0]{due} <= time;
	}
	return;
}

1;
