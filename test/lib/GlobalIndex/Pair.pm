# A server with a synchronous standby, behind an address that follows a failover.
#
#   my $pair = GlobalIndex::Pair->new($node);
#   GlobalIndex::Session->new($pair);             # on whichever is the primary
#   GlobalIndex::Session->new($pair->replica);    # on whichever is the standby
#   $pair->fail_over('promote', 'crash');
#
# It stands in for the node of its primary.  An address is a link to a socket.
package GlobalIndex::Pair;

use strict;
use warnings FATAL => 'all';

use Carp;
use GlobalIndex::Node;
use GlobalIndex::Session;
use PostgreSQL::Test::Utils qw(append_to_file system_or_bail);

for my $method (qw(configure crash freeze logfile restart sql start thaw wait_for_log wait_until))
{
	no strict 'refs';    ## no critic (ProhibitNoStrict)
	*{$method} = sub { return shift->{primary}->$method(@_) };
}

sub _address
{
	my ($class, $host) = @_;
	return bless { host => $host, port => PostgreSQL::Test::Cluster::get_free_port() }, $class;
}

sub new
{
	my ($class, $node) = @_;
	my $self = $class->_address($node->host);

	$self->{replica} = $class->_address($node->host);
	$self->{primary} = $node;
	$self->{standby} = GlobalIndex::Node->new($node->name . '_twin');

	# That leaves a third of the files to copy.
	$node->sql("ALTER DATABASE $_ IS_TEMPLATE false; DROP DATABASE $_") for qw(template0 template1);
	$node->configure(
		"synchronous_standby_names = 'standby'",
		"wal_keep_size = '64MB'",
		"wal_retrieve_retry_interval = '30ms'")->reload;
	$self->_point_at($node);
	$self->renew_standby;
	return $self;
}

sub port
{
	my ($self) = @_;
	return $self->{port};
}

sub connstr
{
	my ($self, $dbname) = @_;
	return "host=$self->{host} port=$self->{port} dbname=$dbname";
}

# The standby's address, which is good for sessions only.
sub replica
{
	my ($self) = @_;
	return $self->{replica};
}

sub nodes
{
	my ($self) = @_;
	return @{$self}{qw(primary standby)};
}

sub _point_at
{
	my ($self, $node) = @_;
	my $link = "$self->{host}/.s.PGSQL.$self->{port}";

	unlink $link;
	symlink '.s.PGSQL.' . $node->port, $link or croak "could not make $link: $!";
	return;
}

# Makes the standby anew.  Until it streams, the primary's commits wait.
sub renew_standby
{
	my ($self) = @_;
	my ($primary, $standby) = $self->nodes;

	$standby->stop('immediate');
	system_or_bail(qw(rm -rf), $standby->data_dir);
	system_or_bail(qw(pg_basebackup --checkpoint=fast --wal-method=none --no-sync --no-manifest),
		'-d', $primary->connstr, '-D', $standby->data_dir);
	return $self->_start_standby;
}

sub _start_standby
{
	my ($self) = @_;
	my ($primary, $standby) = $self->nodes;
	my $settings = $standby->data_dir . '/postgresql.auto.conf';

	unlink $settings;
	append_to_file($settings, sprintf "port = %d\nprimary_conninfo = '%s application_name=standby'\n",
		$standby->port, $primary->connstr);
	$standby->set_standby_mode;
	$standby->start;
	return $self->{replica}->_point_at($standby);
}

# Waits until the standby has replayed all that the primary has written.
sub catch_up
{
	my ($self) = @_;
	my $session = GlobalIndex::Session->new($self);
	my $position = $session->sql('SELECT pg_current_wal_flush_lsn()');

	return $session->wait_until("SELECT replay_lsn >= '$position' AND sync_state = 'sync' FROM pg_stat_replication");
}

# The steps, in either order, are "promote" and one of "crash" and "stop".  The
# address moves after both, as a failover manager would have it.
sub fail_over
{
	my ($self, @steps) = @_;
	my ($old, $new) = $self->nodes;

	# A primary that has just restarted shows commits that the standby lacks.
	$self->catch_up;
	$_ eq 'promote' ? $new->promote : $old->$_ for @steps;
	@{$self}{qw(primary standby)} = ($new, $old);
	$self->_point_at($new);

	# A primary that was shut down first has sent all of its WAL, and can follow.
	return $steps[0] eq 'stop' ? $self->_start_standby : $self->renew_standby;
}

1;
