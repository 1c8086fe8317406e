# A coordinator and its shards, each a server of its own, for TAP tests.
#
#   my $cluster = GlobalIndex::Cluster->new(shards => 3);
#   $cluster->make_t('foreign');
#   $cluster->sql('CREATE UNIQUE INDEX g ON t USING global (k)');
#   $cluster->wait_ready;
#   $cluster->shard(2)->crash;
#
# Everything is in the database "postgres".  The coordinator has the functions
# of helpers.sql, and the foreign servers shard1, shard2 and so on.
package GlobalIndex::Cluster;

use strict;
use warnings FATAL => 'all';

use Carp;
use File::Basename qw(dirname);
use GlobalIndex::Node;
use PostgreSQL::Test::Utils;
use Test::More;

# Parameters: shards (how many; 3), conf and shard_conf (further settings),
# prefix (for the node names of a second cluster), install_path (of the
# coordinator, if it is to run another version).
sub new
{
	my ($class, %params) = @_;
	my $self = bless { prefix => '', shard_conf => '', %params, nodes => {} }, $class;
	my $coordinator = GlobalIndex::Node->new("$self->{prefix}coordinator",
		install_path => $params{install_path});

	$coordinator->init->configure("shared_preload_libraries = 'global_index'",
		$params{conf} // '')->start;
	$self->set_coordinator($coordinator);
	$self->sql(slurp_file(dirname(__FILE__) . '/../helpers.sql'));
	$self->sql('CREATE EXTENSION global_index');
	$self->add_server("shard$_") for 1 .. $params{shards} // 3;
	return $self;
}

# Starts a stock server, and makes it a foreign server of the coordinator.
sub add_server
{
	my ($self, $name) = @_;
	my $node = GlobalIndex::Node->new($self->{prefix} . $name);

	$node->init->configure($self->{shard_conf})->start;
	$self->sql(sprintf "SELECT add_server('%s', '%s', '%s', 'postgres')",
		$name, $node->host, $node->port);
	return $self->{nodes}{$name} = $node;
}

sub coordinator
{
	my ($self) = @_;
	return $self->{coordinator};
}

# Makes another node the coordinator, as after a failover.
sub set_coordinator
{
	my ($self, $node) = @_;
	return $self->{coordinator} = $node;
}

# The node behind a foreign server.
sub server
{
	my ($self, $name) = @_;
	return $self->{nodes}{$name} // croak "there is no server $name";
}

# Has a foreign server lead to another port, and returns what stands for that.
sub set_server
{
	my ($self, $name, $node) = @_;

	$self->sql(sprintf "ALTER SERVER %s OPTIONS (SET port '%d')", $name, $node->port);
	$self->sql(sprintf "UPDATE shards SET conninfo = conninfo || ' port=%d' WHERE name = '%s'", $node->port, $name);
	return $self->{nodes}{$name} = $node;
}

sub shard
{
	my ($self, $number) = @_;
	return $self->server("shard$number");
}

sub shards
{
	my ($self) = @_;
	return map { $self->shard($_) }
	  sort { $a <=> $b } map { /^shard(\d+)$/ } keys %{ $self->{nodes} };
}

# The next three are GlobalIndex::Node's, on the coordinator.
sub sql
{
	my ($self, @arguments) = @_;
	return $self->coordinator->sql(@arguments);
}

sub outcome
{
	my ($self, $sql) = @_;
	return $self->coordinator->outcome($sql);
}

sub wait_until
{
	my ($self, $condition) = @_;
	return $self->coordinator->wait_until($condition);
}

# The statements that have a shard call a function, with the old and the new row
# of each change to t, inside its very COMMIT.  The coordinator runs deferred
# triggers ahead of that, but for those in schemas that are named like its own.
sub at_commit_sql
{
	my ($function) = @_;

	return <<~"SQL";
		DROP SCHEMA IF EXISTS global_index_shard_test CASCADE;
		CREATE SCHEMA global_index_shard_test CREATE UNLOGGED TABLE change (was jsonb, becomes jsonb);
		CREATE FUNCTION global_index_shard_test.relay() RETURNS trigger LANGUAGE plpgsql AS \$\$
		BEGIN
			IF TG_TABLE_NAME = 't' THEN
				INSERT INTO global_index_shard_test.change VALUES (to_jsonb(OLD), to_jsonb(NEW));
			ELSE
				PERFORM $function(NEW.was, NEW.becomes);
			END IF;
			RETURN NULL;
		END \$\$;
		CREATE TRIGGER relay AFTER INSERT OR UPDATE OR DELETE ON t
			FOR EACH ROW EXECUTE FUNCTION global_index_shard_test.relay();
		CREATE CONSTRAINT TRIGGER relay AFTER INSERT ON global_index_shard_test.change
			INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION global_index_shard_test.relay()
		SQL
}

# Some builds of PostgreSQL lack it.
sub has_icu
{
	my ($self) = @_;
	return $self->sql(q{SELECT EXISTS (SELECT FROM pg_collation WHERE collname = 'und-x-icu')}) eq 't';
}

# The rest are those of helpers.sql.
sub make_t
{
	my ($self, $layout) = @_;
	return $self->sql("CALL make_t('$layout')");
}

sub wait_ready
{
	my ($self) = @_;
	return $self->sql('CALL wait_ready()');
}

sub wait_applied
{
	my ($self) = @_;
	return $self->sql('CALL wait_applied()');
}

sub faults
{
	my ($self) = @_;
	return $self->sql('SELECT faults()');
}

# The shards that a statement contacts, as in "{shard2}".  All must be up.
sub contacted
{
	my ($self, $sql) = @_;
	return (split /\n/, $self->sql("SELECT mark(); $sql; SELECT contacted()"))[-1];
}

# Tests that a statement has the same outcome on t and on its twin.
sub same_ok
{
	my ($self, $sql, $name) = @_;
	return unlike($self->sql("SELECT same(\$same\$$sql\$same\$)"),
		qr/^MISMATCH/, $name // $sql);
}

1;
