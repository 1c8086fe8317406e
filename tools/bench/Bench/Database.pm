# The benchmark's connection to the coordinator, and the tables that it makes.
package Bench::Database;

use strict;
use warnings FATAL => 'all';

use DBI;
use Time::HiRes qw(time);

# Parameters: rows (the size of a table), pace (a factor on the time spent
# measuring) and folder (of the servers).
sub new
{
	my ($class, %params) = @_;
	my $self = bless {%params}, $class;

	$self->reconnect;
	return $self;
}

sub rows { my ($self) = @_; return $self->{rows} }
sub pace { my ($self) = @_; return $self->{pace} }
sub folder { my ($self) = @_; return $self->{folder} }
sub handle { my ($self) = @_; return $self->{handle} }

sub reconnect
{
	my ($self) = @_;

	$self->{handle} = DBI->connect('dbi:Pg:', undef, undef, { RaiseError => 1, PrintError => 0 });
	$self->run('SET client_min_messages = warning');
	return;
}

sub run
{
	my ($self, @statements) = @_;
	$self->{handle}->do($_) for @statements;
	return;
}

sub value
{
	my ($self, $query) = @_;
	return scalar $self->{handle}->selectrow_array($query);
}

sub column
{
	my ($self, $query) = @_;
	return @{ $self->{handle}->selectcol_arrayref($query) };
}

# How many seconds a statement takes.
sub timed
{
	my ($self, $statement) = @_;
	my $started = time;

	$self->run($statement);
	return time - $started;
}

# A query for the listings with ids from $low up to but not including $high.
sub listings
{
	my ($self, $low, $high) = @_;
	return $self->value("SELECT listings($low, $high)");
}

# Makes a table of listings over shards.  Parameters: rows, shards (32), and
# prefix (of the shards' names; each prefix has databases of its own).
sub make_sharded
{
	my ($self, $name, %params) = @_;

	$self->run(sprintf "CALL make_listings('%s', %d, %d, '%s')",
		$name, $params{rows} // $self->rows, $params{shards} // 32, $params{prefix} // 'shard');
	return;
}

# Makes the same as one ordinary table.
sub make_plain
{
	my ($self, $name, $rows) = @_;

	$self->run(
		"CREATE TABLE $name (" . $self->value('SELECT listing_columns()') . ')',
		"INSERT INTO $name " . $self->listings(0, $rows // $self->rows),
		"VACUUM ANALYZE $name");
	return;
}

# Makes <table>_by_vin, which maps the alternate key to the primary key.
sub make_lookup_table
{
	my ($self, $table) = @_;

	$self->run(
		"CREATE TABLE ${table}_by_vin AS SELECT vin, dealer_id, id FROM $table",
		"ALTER TABLE ${table}_by_vin ADD PRIMARY KEY (vin)",
		"VACUUM ANALYZE ${table}_by_vin");
	return;
}

# How many connections from the coordinator the other servers hold.
sub connections
{
	my ($self) = @_;
	return $self->value(<<~'SQL');
		SELECT sum(count::int)
		FROM on_fleet('SELECT count(*) FROM pg_stat_activity WHERE client_addr IS NOT NULL') count
		SQL
}

sub _set_fsync
{
	my ($self, $value) = @_;

	$self->run(
		"SELECT on_fleet('ALTER SYSTEM SET fsync = $value')",
		"SELECT on_fleet('SELECT pg_reload_conf()')",
		"CALL wait_until(\$\$'$value' = ALL (SELECT on_fleet('SHOW fsync'))\$\$)");
	return;
}

# Finishes what loading has left to do, so that no measurement pays for it, and
# turns fsync on until the end of the section.
sub settle
{
	my ($self) = @_;

	$self->run('CALL wait_ready()');
	$self->run("VACUUM ANALYZE $_") for $self->column(
		'SELECT entry_table FROM global_index.index_partitions WHERE server_name IS NULL');
	$self->run("SELECT on_fleet('CHECKPOINT')");
	system('sync', '--file-system', $self->folder) == 0 or die "could not flush the servers' files\n";
	$self->_set_fsync('on');
	return;
}

# Drops what a section has made, here and on the shards.
sub drop_tables
{
	my ($self) = @_;
	my $reset = 'DROP SCHEMA public CASCADE; CREATE SCHEMA public';

	$self->_set_fsync('off');
	$self->run($reset);
	$self->run(
		q{SELECT global_index.cleanup(name) FROM shards},
		"SELECT on_shard(name, 'SET client_min_messages = warning; $reset') FROM shards");

	# This session's connections to the shards go with it.
	$self->reconnect;
	return;
}

# One sentence on what the figures were measured on.
sub describe
{
	my ($self) = @_;
	my @models = map { /^model name\s*: (.*)/ } lines_of('/proc/cpuinfo');
	my ($memory) = map { /^MemTotal:\s*(\d+)/ } lines_of('/proc/meminfo');
	my ($cores) = qx{nproc} =~ /(\d+)/;

	return sprintf 'PostgreSQL %s, %s rows, on %d cores (%s) with %.0f GiB of memory.',
	  $self->value(q{SELECT split_part(current_setting('server_version'), ' ', 1)}),
	  $self->value("SELECT to_char($self->{rows}, 'FM999,999,999')"),
	  $cores, $models[0] // 'unknown model', $memory / 1024**2;
}

sub lines_of
{
	my ($path) = @_;

	open my $file, '<', $path or die "cannot read $path: $!\n";
	my @lines = <$file>;
	close $file;
	return @lines;
}

1;
