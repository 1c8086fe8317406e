# Django, SQLAlchemy with Alembic, and Rails each run the same shop: on a plain
# table, on one that is partitioned by month, and on shards.
#
# The programs are in test/orms/, and take a release and a layout.  Release 1
# makes the tables.  Release 2 works with them, then widens "ref", makes
# "coupon" unique, and takes that back.  Each prints what it sees, a line a step.
use strict;
use warnings FATAL => 'all';

use Cwd qw(abs_path);
use GlobalIndex::Application;
use GlobalIndex::Cluster;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

# Debian's modules are for Debian's interpreter, which may not be first on PATH.
my $python = $ENV{GLOBAL_INDEX_PYTHON} // (-x '/usr/bin/python3' ? '/usr/bin/python3' : 'python3');
my %orms = (
	Django => {
		run => [ $python, abs_path('test/orms/with_django.py') ],
		probe => [ $python, '-c', 'import django, psycopg2' ] },
	SQLAlchemy => {
		run => [ $python, abs_path('test/orms/with_sqlalchemy.py') ],
		probe => [ $python, '-c', 'import alembic, psycopg2' ] },
	Rails => {
		run => [ 'ruby', abs_path('test/orms/with_rails.rb') ],
		probe => [qw(ruby -ractive_record -rpg -e 0)] });

my %expected = (
	'first migration' => 'changes',
	'after the first' => 'nothing',
	'saved' => '11',
	'same id' => '23505',
	'same ref' => '23505',
	'orphan' => '23503',
	'skipped' => '52 11',
	'upserted' => '100 700',
	'locked and changed' => '12',
	'grouped' => 'a=1 b=2',
	'items left' => '1',
	'raced to create' => '12 12',
	'raced to count' => '12 48',
	'second migration' => 'changes',
	'after the second' => 'nothing',
	'same coupon' => '23505',
	'keys' => 'coupon id ref',
	'rolled back' => 'accepted',
	'emptied' => '0 0');

my $cluster = GlobalIndex::Cluster->new(shards => 0);
my $password = GlobalIndex::Application::password('shop');

$cluster->sql(<<~"SQL");
	CREATE ROLE shop LOGIN PASSWORD '$password';
	ALTER ROLE shop SET search_path = public;
	GRANT CREATE ON SCHEMA public TO shop;
	SQL
$cluster->sql(<<~"SQL") for qw(shard1 shard2);
	SELECT add_shard('$_');
	GRANT CREATE ON DATABASE regress_shard_$_ TO shop;
	ALTER SERVER $_ OPTIONS (SET host '127.0.0.1');
	GRANT USAGE ON FOREIGN SERVER $_ TO shop;
	CREATE USER MAPPING FOR shop SERVER $_ OPTIONS (user 'shop', password '$password');
	SQL

sub add_partitions
{
	my ($layout) = @_;

	for my $month (1, 2)
	{
		my $next = $month + 1;
		my $partition = "orders_2030_0$month PARTITION OF orders
			FOR VALUES FROM ('2030-0$month-01') TO ('2030-0$next-01')";

		$cluster->sql("SET ROLE shop; CREATE TABLE $partition") if $layout eq 'months';
		$cluster->sql(<<~"SQL") if $layout eq 'shards';
			SELECT on_shard('shard$month', 'DROP TABLE IF EXISTS orders;
				CREATE TABLE orders (id bigint PRIMARY KEY, ref varchar(40), day date, total int, coupon text);
				ALTER TABLE orders OWNER TO shop');
			SET ROLE shop;
			CREATE FOREIGN TABLE $partition SERVER shard$month OPTIONS (table_name 'orders');
			SQL
	}
	return;
}

# What a program printed, by step.
sub run_release
{
	my ($orm, $folder, $release, $layout) = @_;
	my ($stdout, $stderr);

	local @ENV{qw(PGHOST PGPORT PGDATABASE PGUSER PGPASSWORD)} =
	  ('127.0.0.1', $cluster->coordinator->port, 'postgres', 'shop', $password);
	ok( IPC::Run::run(
			[ @{ $orms{$orm}{run} }, $release, $layout ], \undef, \$stdout, \$stderr,
			init => sub { chdir $folder or die "$folder: $!\n" }),
		"$orm, $layout: release $release runs") or diag $stderr;
	return $stdout =~ /^(\w[\w ]*): (.*)$/mg;
}

sub test_orm
{
	my ($orm) = @_;
	my $plain_schema;

	for my $layout (qw(plain months shards))
	{
		my $folder = PostgreSQL::Test::Utils::tempdir;
		my %seen = run_release($orm, $folder, 1, $layout);

		is($cluster->sql('SELECT count(*) FROM global_index.indexes'),
			$layout eq 'plain' ? 0 : 2, "$orm, $layout: the keys are global where they have to be");
		add_partitions($layout);
		%seen = (%seen, run_release($orm, $folder, 2, $layout));
		$plain_schema //= $seen{schema};
		is(delete $seen{schema}, $plain_schema // 'a schema', "$orm, $layout: the schema reads as a plain table's");
		is_deeply(\%seen, \%expected, "$orm, $layout: every step has its outcome") or diag explain \%seen;
		is($cluster->faults, '', "$orm, $layout: the indexes are sound");
		$cluster->sql('DROP TABLE IF EXISTS items, orders, django_migrations, alembic_version,
			schema_migrations, ar_internal_metadata');
	}
	return;
}

for my $orm (sort keys %orms)
{
  SKIP:
	{
		skip "$orm is missing", 1 unless $ENV{CI} || eval { run_log($orms{$orm}{probe}) };
		test_orm($orm);
	}
}

done_testing();
