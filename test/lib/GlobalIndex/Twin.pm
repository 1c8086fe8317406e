# Two connections that are sent the same statements: one to the coordinator's
# database, and one to a database "twin" with unpartitioned tables and B-trees.
#
#   my $twin = GlobalIndex::Twin->new($cluster);
#   my ($got, $expected) = $twin->both('UPDATE t SET n = 1');
#
# Statements run at the top level, so they can begin and end transactions.  An
# outcome is "error" and a SQLSTATE, or the number of rows followed by the rows,
# which are sorted unless the statement has an ORDER BY.  The lines after a COPY
# ... FROM STDIN are its data.
package GlobalIndex::Twin;

use strict;
use warnings FATAL => 'all';

use Carp;
use DBI;

sub new
{
	my ($class, $cluster) = @_;
	my $self = bless { node => $cluster->coordinator }, $class;

	$cluster->sql('CREATE DATABASE twin');
	return $self->reconnect;
}

sub connection
{
	my ($self, $database) = @_;

	return DBI->connect(
		'dbi:Pg:' . $self->{node}->connstr($database) . ' options=--client_min_messages=error',
		'', '',
		{ RaiseError => 1, PrintError => 0, pg_expand_array => 0, pg_enable_utf8 => 0 });
}

# Starts over with the default settings, and without prepared statements.
sub reconnect
{
	my ($self) = @_;

	$self->{actual} = $self->connection('postgres');
	$self->{expected} = $self->connection('twin');
	return $self;
}

# A further pair of connections to the same databases.
sub another
{
	my ($self) = @_;
	return (bless { node => $self->{node} }, ref $self)->reconnect;
}

# The first column of a statement that has to succeed, on the coordinator.
sub sql
{
	my ($self, $sql) = @_;
	return _first_column($self->{actual}, $sql);
}

sub twin_sql
{
	my ($self, $sql) = @_;
	return _first_column($self->{expected}, $sql);
}

# The outcome on the coordinator alone.
sub outcome
{
	my ($self, $sql) = @_;
	return $self->_outcome($self->{actual}, $sql);
}

# Both outcomes.  Unless the twin gets a statement of its own, it gets the same
# with a B-tree in place of a global index.
sub both
{
	my ($self, $sql, $twin_sql) = @_;

	$twin_sql //= $sql =~ s/(USING global.*?) WITH \([^)]*\)/$1/r =~ s/USING global/USING btree/r;
	$self->{errors} = '';
	return ($self->outcome($sql), $self->_outcome($self->{expected}, $twin_sql));
}

# The messages of the errors since the last call of both().
sub errors
{
	my ($self) = @_;
	return $self->{errors};
}

sub _execute
{
	my ($connection, $text) = @_;
	my ($sql, $data) = $text =~ /\A(COPY .* FROM STDIN.*)\n((?s:.*))/ ? ($1, $2) : ($text);
	my $statement = $connection->prepare($sql, { pg_direct => 1 });
	my $count = $statement->execute;

	# Older versions of DBD::Pg do not know this command's count.
	$count = $1 if ($statement->{pg_cmd_status} // '') =~ /^MERGE (\d+)/;

	if (defined $data)
	{
		$connection->pg_putcopydata("$data\n");
		$connection->pg_putcopyend;
	}
	return ($count + 0, $statement->{NUM_OF_FIELDS} ? @{ $statement->fetchall_arrayref } : ());
}

sub _first_column
{
	my ($connection, $sql) = @_;
	my (undef, @rows) = eval { _execute($connection, $sql) };

	croak "$sql: $@" if $@;
	return join "\n", map { $_->[0] // '' } @rows;
}

sub _outcome
{
	my ($self, $connection, $sql) = @_;
	my ($count, @rows) = eval { _execute($connection, $sql) };

	if (!defined $count)
	{
		$self->{errors} .= $@;
		return 'error ' . $connection->state;
	}
	@rows = map { join '|', map { $_ // 'NULL' } @$_ } @rows;
	return join "\n", $count, $sql =~ /\bORDER BY\b/ ? @rows : sort @rows;
}

1;
