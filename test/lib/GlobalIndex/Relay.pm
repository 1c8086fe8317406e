# A way to a server that can fail as a network does: with one side not knowing.
# It also counts round trips.
package GlobalIndex::Relay;

use strict;
use warnings FATAL => 'all';

use Carp;
use IO::Select;
use IO::Socket::UNIX;
use POSIX qw(_exit);
use PostgreSQL::Test::Cluster;

# It listens beside the node, under a port of its own, until the test ends.
sub new
{
	my ($class, $node) = @_;
	my $port = PostgreSQL::Test::Cluster::get_free_port();
	my $prefix = $node->host . '/.s.PGSQL.';
	my $listener = IO::Socket::UNIX->new(Local => $prefix . $port, Listen => 20) or croak "cannot listen: $!";
	my ($control, $orders) = IO::Socket->socketpair(AF_UNIX, SOCK_STREAM, 0);

	if ((fork // croak "cannot fork: $!") == 0)
	{
		close $control;
		_exit(eval { _relay($listener, $orders, $prefix . $node->port) } ? 0 : 1);
	}
	return bless { port => $port, control => $control }, $class;
}

sub port
{
	my ($self) = @_;
	return $self->{port};
}

# Closes the server's end of every connection.  A client finds out when it sends.
sub sever
{
	my ($self) = @_;

	syswrite $self->{control}, 's';
	return sysread $self->{control}, my $done, 1;
}

# How often the clients that logged in as this role have sent after an answer.
sub trips
{
	my ($self, $role) = @_;

	syswrite $self->{control}, "t$role";
	sysread $self->{control}, my $count, 20;
	return $count;
}

sub _relay
{
	my ($listener, $orders, $path) = @_;
	my $sockets = IO::Select->new($listener, $orders);
	my (%peer, @server_ends, %role, %was_answered, %trips);
	my $hang_up = sub {
		for my $socket (grep { defined && $_->opened } @_)
		{
			$sockets->remove($socket);
			close $socket;
		}
	};

	local $SIG{PIPE} = 'IGNORE';
	# An order comes last, so that a count includes all that was sent before it.
	while (my ($socket) = sort { ($a == $orders) <=> ($b == $orders) } $sockets->can_read)
	{
		my $bytes;

		if ($socket == $listener)
		{
			my $client = $listener->accept;
			my $server = IO::Socket::UNIX->new(Peer => $path) or next;

			@peer{ $client, $server } = ($server, $client);
			delete @role{ $client, $server };
			push @server_ends, $server;
			$sockets->add($client, $server);
		}
		elsif ($socket == $orders)
		{
			last if !sysread $orders, $bytes, 100;
			$hang_up->(splice @server_ends) if $bytes eq 's';
			syswrite $orders, $bytes eq 's' ? $bytes : $trips{ substr $bytes, 1 } // 0;
		}
		elsif (!(sysread($socket, $bytes, 65536) && $peer{$socket}->opened && $peer{$socket}->print($bytes)))
		{
			$hang_up->($socket, $peer{$socket});
		}
		else
		{
			$role{$socket} //= $bytes =~ /^.{8}user\0([^\0]+)/s ? $1 : '';
			$trips{ $role{$socket} }++ if delete $was_answered{$socket};
			$was_answered{ $peer{$socket} } = 1;
		}
	}
	return 1;
}

1;
