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
	my $self = bless { %params, timeout => 0 }, $class;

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
	$self->run('SET client_min_messages = warning', "SET statement_timeout = '$self->{timeout}s'");
	return;
}

# Starts a new session, whose statements fail after that many seconds unless it is 0.
sub limit_statements
{
	my ($self, $seconds) = @_;

	$self->{timeout} = int $seconds;
	$self->reconnect;
	return;
}

# Calls a function unless that name has been made since the tables were dropped.
sub once
{
	my ($self, $name, $make) = @_;
	$make->() unless $self->{made}{$name}++;
	return;
}

# The first of 25 million ids that no listing has had.
sub unused_ids
{
	my ($self) = @_;
	return 1_100_000_000 + 25_000_000 * $self->{id_ranges}++;
}

# Runs lists of statements side by side, each in a session of its own.
sub run_together
{
	my ($self, @lists) = @_;
	local $ENV{PGOPTIONS} = "-c client_min_messages=warning -c statement_timeout=$self->{timeout}s";
	my @sessions = map { _start_psql(@$_) } @lists;

	die "could not load the tables\n" if grep { !close $_ } @sessions;
	return;
}

sub _start_psql
{
	my (@statements) = @_;

	open my $psql, '|-', qw(psql -Xq -v ON_ERROR_STOP=1 -o /dev/null), map { ('-c', $_) } @statements
	  or die "cannot run psql: $!\n";
	return $psql;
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

# Makes a table of listings over shards, unless it exists.  Parameters: rows,
# shards (32), and prefix (of the shards' names; each prefix has databases of its own).
sub make_sharded
{
	my ($self, $name, %params) = @_;
	my ($rows, $shards, $prefix) = ($params{rows} // $self->rows, $params{shards} // 32, $params{prefix} // 'shard');
	my @halves;

	return if $self->{made}{$name}++;
	push @{ $halves[ $_ % 2 ] },
	  sprintf("CALL load_shard('%s', '%s', listings(0, %d, %d, %d))",
		"$prefix$_", $name, $rows, ($_ - 1) * 1024 / $shards, $_ * 1024 / $shards)
	  for 1 .. $shards;
	$self->run("CALL need_shards($shards, '$prefix')");
	$self->run_together(@halves);
	$self->run("CALL link_listings('$name', '$name', $shards, '$prefix')");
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

# How many connections from the coordinator the other servers hold; of those made
# since a time, if one is given.
sub connections
{
	my ($self, $since) = @_;

	$since //= '-infinity';
	return $self->value(<<~"SQL");
		SELECT sum(count::int)
		FROM on_fleet(\$\$SELECT count(*) FROM pg_stat_activity
						 WHERE client_addr IS NOT NULL AND backend_start > '$since'\$\$) count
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
# turns fsync on until the tables are dropped.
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

# Drops what the sections have made, here and on the shards.
sub drop_tables
{
	my ($self) = @_;
	my $reset = 'DROP SCHEMA public CASCADE; CREATE SCHEMA public';

	delete @$self{qw(made id_ranges)};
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
	  with_commas($self->rows),
	  $cores, $models[0] // 'unknown model', $memory / 1024**2;
}

# A number with commas between its thousands.
sub with_commas
{
	my ($number) = @_;
	return int($number) =~ s/(?<=\d)(?=(?:\d{3})+$)/,/gr;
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
