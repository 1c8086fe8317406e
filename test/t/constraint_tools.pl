# Global keys under the tools that work on whole tables: dump and restore,
# logical replication and pg_partman.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 1);
my $node = $cluster->coordinator;
my $folder = PostgreSQL::Test::Utils::tempdir;

my $ORDERS = <<'SQL';
CREATE TABLE orders (id int PRIMARY KEY, a_ref text UNIQUE, m int NOT NULL) PARTITION BY LIST (m);
CREATE TABLE orders1 PARTITION OF orders FOR VALUES IN (1);
CREATE TABLE orders2 PARTITION OF orders FOR VALUES IN (2);
SQL
my $FILL = q{INSERT INTO orders SELECT i, 'r' || i, i % 2 + 1 FROM generate_series(1, 100) i;};
my $KEYS = <<'SQL';
SELECT pg_get_indexdef(indexrelid), indisprimary, indisvalid, pg_get_constraintdef(k.oid), obj_description(k.oid)
FROM pg_index JOIN pg_class c ON c.oid = indrelid
	 LEFT JOIN pg_constraint k ON conindid = indexrelid AND contype IN ('p', 'u')
WHERE relnamespace = 'public'::regnamespace ORDER BY 1;
SELECT objoid::regclass::text, label FROM pg_seclabel ORDER BY 1
SQL

sub create_database
{
	my ($name, $sql) = @_;

	$node->safe_psql('postgres', "CREATE DATABASE $name");
	return $node->safe_psql($name, $sql // '');
}

# a_ref's key is dumped before the one that gave it its row key.  Core could keep
# the key of "spread" where it is restored, since its shard has left.
$cluster->shard(1)->sql('CREATE TABLE far1 (id int PRIMARY KEY); CREATE TABLE spread1 (id int PRIMARY KEY)');
create_database('original', sprintf <<"SQL", $cluster->shard(1)->host, $cluster->shard(1)->port);
CREATE EXTENSION global_index;
CREATE EXTENSION postgres_fdw;
CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '%s', port '%s', dbname 'postgres');
CREATE USER MAPPING FOR PUBLIC SERVER s;
$ORDERS
CREATE INDEX by_prefix ON orders USING global (a_ref text_pattern_ops) WITH (row_key = 'id');
COMMENT ON CONSTRAINT orders_pkey ON orders IS 'the number';
CREATE TABLE far (id int) PARTITION BY RANGE (id);
CREATE FOREIGN TABLE far1 PARTITION OF far DEFAULT SERVER s;
ALTER TABLE far ADD PRIMARY KEY (id);
CREATE TABLE spread (id int) PARTITION BY RANGE (id);
CREATE TABLE spread0 PARTITION OF spread FOR VALUES FROM (0) TO (10);
CREATE FOREIGN TABLE spread1 PARTITION OF spread DEFAULT SERVER s;
ALTER TABLE spread ADD PRIMARY KEY (id);
DROP FOREIGN TABLE spread1;
SQL
$node->safe_psql('original', $FILL);
my $keys = $node->safe_psql('original', $KEYS);

$node->command_ok([ 'pg_dump', '--no-sync', '--format=custom', "--file=$folder/dump", 'original' ], 'dump');
$cluster->shard(1)->stop;

my %restores = (
	parallel => [ ['--jobs=4'] ],
	data_last => [ ['--schema-only'], ['--data-only'] ],
	cleaned => [ [], ['--clean'] ]);

for my $name (sort keys %restores)
{
	create_database($name);
	$node->command_ok([ 'pg_restore', @$_, "--dbname=$name", "$folder/dump" ], "$name: pg_restore @$_")
	  for @{ $restores{$name} };
	is($node->safe_psql($name, $KEYS), $keys, "$name: the same keys");
	like(($node->psql($name, "INSERT INTO orders VALUES ($_)"))[2], qr/duplicate key/, "$name: ($_) is refused")
	  for q{1, 'new', 1}, q{101, 'r1', 1};
}

create_database('bare');
$node->command_ok([ 'pg_dump', '--no-sync', '--table=spread*', "--file=$folder/table", 'original' ], 'dump of a table');
like(
	($node->psql('bare', "\\i $folder/table"))[2],
	qr/cannot restore global indexes without extension/,
	'a restore without the extension fails');

# A partitioned table is copied partition by partition, and a plain one into it.
my $PLAIN = 'CREATE TABLE orders (id int PRIMARY KEY, a_ref text, m int NOT NULL);';
my $ROWS = q{SELECT md5(string_agg(o::text, ' ' ORDER BY id)) FROM orders o};

sub subscribe
{
	my ($source, $options) = @_;

	return ($node->psql("from_$source", sprintf 'CREATE SUBSCRIPTION %s CONNECTION $$%s$$ PUBLICATION p WITH (%s)',
		$source, $node->connstr($source), $options))[2];
}

for my $source (qw(parted plain))
{
	create_database($source, ($source eq 'plain' ? $PLAIN : "CREATE EXTENSION global_index; $ORDERS")
		  . "$FILL CREATE PUBLICATION p FOR TABLE orders");
	create_database("from_$source", "CREATE EXTENSION global_index; $ORDERS");
	$node->safe_psql($source, "SELECT pg_create_logical_replication_slot('$source', 'pgoutput')");
	if ($source eq 'plain')
	{
		like(subscribe($source, 'create_slot = false'), qr/lacks the partition key/,
			'a subscription that could not find its rows is refused');
		$node->safe_psql($source, 'ALTER TABLE orders REPLICA IDENTITY FULL');
	}
	is(subscribe($source, 'create_slot = false'), '', "$source: subscribed");
	$node->poll_query_until("from_$source", q{SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel});

	$node->safe_psql($source, <<'SQL');
UPDATE orders SET id = -id, a_ref = upper(a_ref) WHERE id % 3 = 0;
UPDATE orders SET m = 3 - m WHERE id % 5 = 0;
DELETE FROM orders WHERE id % 7 = 0;
INSERT INTO orders VALUES (7, 'r7', 1);
SQL
	ok($node->poll_query_until("from_$source", $ROWS, $node->safe_psql($source, $ROWS)),
		"$source: the subscriber follows updates and deletes");
	is($node->safe_psql("from_$source", 'SELECT v FROM global_index.indexes, global_index.verify(indexrelid) v'),
		'', "$source: and so do its indexes");
}

# The slot that a refused subscription has made must not stay.
$cluster->shard(1)->configure('wal_level = logical')->start;
$cluster->shard(1)->sql("$PLAIN CREATE PUBLICATION p FOR TABLE orders");
like(
	($node->psql('parallel', sprintf 'CREATE SUBSCRIPTION s CONNECTION $$%s$$ PUBLICATION p',
		$cluster->shard(1)->connstr('postgres')))[2],
	qr/lacks the partition key/, 'it is refused after making its slot too');
is($cluster->shard(1)->sql('SELECT slot_name FROM pg_replication_slots'), '', 'and leaves none');

SKIP:
{
	skip 'pg_partman is not installed', 2
	  unless $node->sql(q{SELECT name FROM pg_available_extensions WHERE name = 'pg_partman'});

	create_database('managed', <<'SQL');
CREATE EXTENSION global_index;
CREATE EXTENSION pg_partman;
CREATE TABLE orders (id int PRIMARY KEY, ref text UNIQUE, m int NOT NULL) PARTITION BY RANGE (m);
CREATE INDEX ON orders USING global (lower(ref));
SELECT extversion LIKE '4.%' AS old FROM pg_extension WHERE extname = 'pg_partman' \gset
\if :old
SELECT create_parent('public.orders', 'm', 'native', '10', p_premake => 1);
\else
SELECT create_parent('public.orders', 'm', '10', p_premake => 1);
\endif
INSERT INTO orders VALUES (1, 'a', 5), (2, 'b', 15), (3, 'c', 55);
SELECT partition_data_id('public.orders');
SELECT run_maintenance();
SQL
	is($node->safe_psql('managed', <<'SQL'), '{t}', 'each of its partitions has a primary key, and no other index');
SELECT DISTINCT array_agg(indisprimary)
FROM pg_partition_tree('orders') LEFT JOIN pg_index ON indrelid = relid WHERE isleaf GROUP BY relid
SQL
	like(($node->psql('managed', q{INSERT INTO orders VALUES (4, 'c', 65)}))[2],
		qr/"orders_ref_key"/, 'the keys span them');
}

done_testing();
