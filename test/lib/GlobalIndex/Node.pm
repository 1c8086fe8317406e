# One server of a TAP test: a PostgreSQL::Test::Cluster that starts from a
# template, and that can be killed and frozen as a whole.
package GlobalIndex::Node;

use strict;
use warnings FATAL => 'all';
use parent 'PostgreSQL::Test::Cluster';

use Carp;
use File::Basename qw(dirname);

# Its other functions would hide the parent's methods of the same names.
use PostgreSQL::Test::Utils qw(slurp_file system_or_bail);
use Time::HiRes qw(sleep time);

# Like the parent's, with the settings of server.conf, which allow replication.
# Parameters for initdb, or another installation, rule out the template.
sub init
{
	my ($self, %params) = @_;

	if ($ENV{INITDB_TEMPLATE} && !$params{extra} && !$self->install_path)
	{
		mkdir $_ for $self->backup_dir, $self->archive_dir;
		system_or_bail('cp', '-a', $ENV{INITDB_TEMPLATE}, $self->data_dir);
		$self->enable_archiving if $params{has_archiving};
	}
	else
	{
		my @initdb = (
			qw(--no-locale --encoding=UTF8 --auth-host=scram-sha-256),
			@{ $params{extra} // [] });
		$self->SUPER::init(%params, extra => \@initdb);
	}
	$self->configure(
		slurp_file(dirname(__FILE__) . '/../server.conf'),
		"log_line_prefix = '%m [%p] %q%a '",
		'restart_after_crash = on',
		'port = ' . $self->port,
		"unix_socket_directories = '" . $self->host . "'");
	return $self;
}

# Adds lines to postgresql.conf.
sub configure
{
	my ($self, @lines) = @_;
	$self->append_conf('postgresql.conf', join("\n", @lines));
	return $self;
}

# The output of statements that have to succeed.
sub sql
{
	my ($self, $sql, %params) = @_;
	return $self->safe_psql('postgres', $sql,
		timeout => $PostgreSQL::Test::Utils::timeout_default, %params);
}

# The output of statements, or "error" and the SQLSTATE of the first to fail.
sub outcome
{
	my ($self, $sql) = @_;
	my ($status, $stdout, $stderr) = $self->psql(
		'postgres', $sql,
		timeout => $PostgreSQL::Test::Utils::timeout_default,
		extra_params => [ '-v', 'VERBOSITY=verbose' ]);

	return $stdout if $status == 0;
	print "# $stderr\n";
	return $stderr =~ /(?:ERROR|FATAL):  (\w{5}):/ ? "error $1" : "error $stderr";
}

# Waits until a condition in SQL is true, also across a restart.
sub wait_until
{
	my ($self, $condition) = @_;
	_poll($condition, sub { $self->outcome("SELECT ($condition)") eq 't' }, sub { $self->_laggards });
}

# What a wait may have been for, if this is a coordinator
sub _laggards
{
	my ($self) = @_;

	return $self->outcome(<<~'SQL') =~ s/\n/; /gr;
		SELECT * FROM global_index.watermarks
		WHERE (state = 'ready' AND watermark > now() - interval '10s') IS NOT TRUE
		SQL
}

# Stops every process of the server where it is, with its sockets open.
sub freeze
{
	my ($self) = @_;
	my $postmaster = $self->{_pid} // croak $self->name . ' is not running';

	# The postmaster goes first, so that it starts no further child.
	kill 'STOP', $postmaster;
	_poll('the postmaster stops', sub { _state($postmaster) eq 'T' });
	$self->{_frozen} = [ _children($postmaster), $postmaster ];
	kill 'STOP', @{ $self->{_frozen} };
	return;
}

sub thaw
{
	my ($self) = @_;
	kill 'CONT', @{ delete $self->{_frozen} // [] };
	return;
}

# Kills every process of the server at once.  start() brings it back.
sub crash
{
	my ($self) = @_;

	$self->freeze;
	my @pids = @{ delete $self->{_frozen} };
	kill 'KILL', @pids;
	_poll('the server dies', sub { !grep { _state($_) !~ /[XZ]/ } @pids });

	# A postmaster that nobody has reaped yet would seem to hold its locks.
	unlink $self->data_dir . '/postmaster.pid',
	  $self->host . '/.s.PGSQL.' . $self->port . '.lock';
	$self->{_pid} = undef;
	return;
}

sub stop
{
	my ($self, @arguments) = @_;
	$self->thaw;
	return $self->SUPER::stop(@arguments);
}

sub _poll
{
	my ($what, $is_true, $explain) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	until ($is_true->())
	{
		croak "timed out waiting until $what", $explain ? ' [' . $explain->() . ']' : '' if time > $deadline;
		sleep 0.02;
	}
	return 1;
}

# The state letter and the parent of a process; X and 0 once it is gone.
sub _status
{
	my ($pid) = @_;
	my $stat = eval { slurp_file("/proc/$pid/stat") } // '';
	return $stat =~ /.*\) (\S) (\d+)/s ? ($1, $2) : ('X', 0);
}

sub _state
{
	my ($pid) = @_;
	return (_status($pid))[0];
}

sub _children
{
	my ($parent) = @_;
	return grep { (_status($_))[1] == $parent } map { /(\d+)/ } glob '/proc/[0-9]*';
}

1;
