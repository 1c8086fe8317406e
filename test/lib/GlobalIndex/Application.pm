# A table as an application has it, for tests with a real driver: no role is a
# superuser, and every connection to a shard is by TCP with a password.
#
# The role "owner" owns the table "account", whose partitions 1 and 2 are on
# shard1 and shard2.  The role "app" may read and write it.
package GlobalIndex::Application;

use strict;
use warnings FATAL => 'all';

use Test::More;

my $columns = 'region int NOT NULL, id bigint NOT NULL, email text, phone text, joined date';

# The password of each role, everywhere
sub password
{
	my ($role) = @_;
	return "secret of $role";
}

# $port is where the coordinator is to reach the shards, if not at their own.
sub install
{
	my ($cluster, $port) = @_;
	my $roles = join '', map { "CREATE ROLE $_ LOGIN PASSWORD '${\ password($_)}';" } qw(owner app);
	my $table = <<~"SQL";
		CREATE TABLE account ($columns, PRIMARY KEY (region, id));
		ALTER TABLE account OWNER TO owner;
		GRANT SELECT, INSERT, UPDATE, DELETE ON account TO app;
		SQL

	$cluster->sql(<<~"SQL");
		$roles
		GRANT CREATE ON SCHEMA public TO owner;
		SET ROLE owner;
		CREATE TABLE account ($columns) PARTITION BY LIST (region);
		GRANT SELECT, INSERT, UPDATE, DELETE ON account TO app;
		SQL
	for my $n (1, 2)
	{
		my $shard = "shard$n";
		my $options = "SET host '127.0.0.1'" . ($port ? ", SET port '$port'" : '');

		$cluster->sql(<<~"SQL");
			SELECT add_shard('$shard');
			SELECT on_shard('$shard', \$\$$table\$\$);
			GRANT CREATE ON DATABASE regress_shard_$shard TO owner;
			ALTER SERVER $shard OPTIONS ($options);
			GRANT USAGE ON FOREIGN SERVER $shard TO owner;
			CREATE USER MAPPING FOR owner SERVER $shard OPTIONS (user 'owner', password '${\ password('owner')}');
			CREATE USER MAPPING FOR app SERVER $shard OPTIONS (user 'app', password '${\ password('app')}');
			SET ROLE owner;
			CREATE FOREIGN TABLE account$n PARTITION OF account FOR VALUES IN ($n)
				SERVER $shard OPTIONS (table_name 'account');
			SQL
	}
	return;
}

# Skips the whole test where the driver is not installed.
sub require_driver
{
	eval { require DBD::Pg } or plan skip_all => 'DBD::Pg is missing; on Debian it is in libdbd-pg-perl';
	require DBI;
	return;
}

# Statements are prepared on the server from their first execution.
sub connect_as
{
	my ($role, $port) = @_;
	return DBI->connect("dbi:Pg:dbname=postgres;host=127.0.0.1;port=$port",
		$role, password($role), { RaiseError => 1, PrintError => 0, pg_switch_prepared => 1 });
}

# What a statement gives: its rows, the number that it changed, or its SQLSTATE.
sub outcome
{
	my ($handle, $sql, @values) = @_;
	my $statement = $handle->prepare_cached($sql);
	my $changed = eval { $statement->execute(@values) } // return 'error ' . $handle->state;

	return 'changed ' . ($changed + 0) unless $statement->{NUM_OF_FIELDS};
	return join ' ', map { join '|', map { $_ // '' } @$_ } @{ $statement->fetchall_arrayref };
}

1;
