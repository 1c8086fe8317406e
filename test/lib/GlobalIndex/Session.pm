# A psql that stays connected, for tests that interleave transactions.
#
#   my $session = GlobalIndex::Session->new($node);
#   $session->ask('BEGIN');
#   $session->start_blocked('UPDATE ...');    # returns once it waits for a lock
#   is($session->finish, 'error 23505');
#
# An answer is the statements' output, in which a warning is a line such as
# "WARNING:  01000"; or "error" and the first SQLSTATE; or "error lost" if the
# connection broke.  The next statement then connects again.
package GlobalIndex::Session;

use strict;
use warnings FATAL => 'all';

use Carp;
use IO::Select;
use IPC::Open3;
use PostgreSQL::Test::Utils;
use Time::HiRes qw(time);

my $END_MARK = '-- end of answer';

# The optional statements run at the start of each connection.
sub new
{
	my ($class, $node, $setup) = @_;
	return bless { node => $node, setup => $setup // '' }, $class;
}

sub start
{
	my ($self, $sql) = @_;
	local $SIG{PIPE} = 'IGNORE';

	if (!$self->{psql})
	{
		$self->{psql} = open3($self->{input}, $self->{output}, undef,
			qw(psql -XAtq -v VERBOSITY=sqlstate -d),
			$self->{node}->connstr('postgres'));
		$sql = "$self->{setup};\n$sql";
	}
	$self->{received} = '';
	$self->{sql} = $sql;
	syswrite $self->{input}, "$sql;\n\\echo '$END_MARK'\n";
	return $self;
}

# Has the answer come?  Waits for it so many seconds.
sub is_done
{
	my ($self, $seconds) = @_;
	my $deadline = time + ($seconds // 0);

	while ($self->{psql} && $self->{received} !~ /$END_MARK\n\z/)
	{
		my $remaining = $deadline - time;
		IO::Select->new($self->{output})->can_read($remaining > 0 ? $remaining : 0)
		  or return 0;
		sysread $self->{output}, $self->{received}, 65_536, length $self->{received}
		  or $self->quit;
	}
	return 1;
}

sub finish
{
	my ($self) = @_;

	$self->is_done($PostgreSQL::Test::Utils::timeout_default)
	  or croak "timed out waiting for: $self->{sql}";
	$self->quit if $self->{received} =~ /^(?:FATAL:|WARNING:  57P0[12]|server closed the connection)/m;
	return 'error lost' if !$self->{psql};
	return "error $1" if $self->{received} =~ /^ERROR:  (\S+)/m;
	return $self->{received} =~ s/\n?$END_MARK\n\z//r;
}

sub ask
{
	my ($self, $sql) = @_;
	return $self->start($sql)->finish;
}

# The output of statements that have to succeed.
sub sql
{
	my ($self, $sql) = @_;
	my $answer = $self->ask($sql);

	croak "$answer from: $sql" if $answer =~ /^error /;
	return $answer;
}

# Repeats statements until they give an answer.  This is for an outcome that one
# of the extension's timeouts can forestall on a slow machine.
sub ask_until
{
	my ($self, $sql, $wanted) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	while ((my $answer = $self->ask($sql)) ne $wanted)
	{
		croak "timed out waiting for \"$wanted\" from $sql: $answer" if time > $deadline;
		Time::HiRes::sleep(0.01);
	}
	return 1;
}

# Waits until a condition in SQL is true, also across a restart.
sub wait_until
{
	my ($self, $condition) = @_;
	return $self->ask_until("SELECT ($condition)", 't');
}

# Starts statements, and waits until they wait for a lock on this server.
# Returns false if they finish instead.
sub start_blocked
{
	my ($self, $sql) = @_;
	my $pid = $self->sql('SELECT pg_backend_pid()');
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	$self->start($sql);
	until ($self->is_done(0.01))
	{
		return 1 if $self->{node}->sql("SELECT pg_blocking_pids($pid) <> '{}'") eq 't';
		croak "timed out waiting for a lock wait of: $sql" if time > $deadline;
	}
	return 0;
}

sub quit
{
	my ($self) = @_;
	my $psql = delete $self->{psql} // return;
	local $? = $?;

	kill 'KILL', $psql;
	waitpid $psql, 0;
	delete @{$self}{qw(input output)};
	return;
}

sub DESTROY
{
	my ($self) = @_;
	return $self->quit;
}

1;
