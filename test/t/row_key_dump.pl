# The B-trees that back a row key, through pg_dump and pg_restore: each partition
# ends up with exactly one, which still goes with the last index that needs it.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 0);
my $node = $cluster->coordinator;
my $folder = PostgreSQL::Test::Utils::tempdir;
my $BTREES = <<'SQL';
SELECT string_agg(indexname, ' ' ORDER BY indexname) FROM pg_indexes WHERE tablename ~ '^u\d'
SQL

# One index comes before the B-trees in a dump, and one after.
$node->safe_psql('postgres', 'CREATE DATABASE original');
$node->safe_psql('original', <<'SQL');
CREATE EXTENSION global_index;
CREATE TABLE u (id int NOT NULL, m int, k text) PARTITION BY LIST (m);
CREATE TABLE u1 PARTITION OF u FOR VALUES IN (1);
CREATE TABLE u2 PARTITION OF u (PRIMARY KEY (id)) FOR VALUES IN (2);
CREATE TABLE u3 PARTITION OF u FOR VALUES IN (3);
INSERT INTO u SELECT i, i % 3 + 1, 'k' || i FROM generate_series(1, 100) i;
CREATE UNIQUE INDEX a ON u USING global (id);
CREATE INDEX z ON u USING global (k);
ALTER INDEX u3_a_row_key RENAME TO renamed;
SQL
$node->command_ok([ 'pg_dump', '--no-sync', '--format=custom', "--file=$folder/dump", 'original' ], 'dump');

my %restores = (
	serial => [ [] ],
	parallel => [ ['--jobs=4'] ],
	data_last => [ ['--schema-only'], ['--data-only'] ],
	cleaned => [ [], ['--clean'] ]);

for my $name (sort keys %restores)
{
	$node->safe_psql('postgres', "CREATE DATABASE $name");
	$node->command_checks_all([ 'pg_restore', @$_, "--dbname=$name", "$folder/dump" ],
		0, [], [qr/\A\z/], "$name: pg_restore @$_")
	  for @{ $restores{$name} };

	is($node->safe_psql($name, $BTREES), 'renamed u1_a_row_key u2_pkey', "$name: one B-tree each");
	is($node->safe_psql($name, q{SELECT count(*) FROM global_index.verify('a')}), 0, "$name: no faults");
	like(($node->psql($name, 'DROP INDEX renamed'))[2], qr/requires it/, "$name: they are defended");
	is($node->safe_psql($name, "DROP INDEX a, z; $BTREES"), 'u2_pkey', "$name: ours go with the indexes");
}

$node->safe_psql('original', 'DROP EXTENSION global_index CASCADE');
is($node->safe_psql('original', $BTREES), 'u2_pkey', 'and with the extension');

done_testing();
