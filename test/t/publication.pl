# FOR ALL TABLES publications, on the coordinator and on a shard.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 3);
my $coordinator = $cluster->coordinator;

$cluster->make_t('foreign');
$_->sql('CREATE PUBLICATION everything FOR ALL TABLES') for $coordinator, $cluster->shards;

# Between them, these update and delete in every table of the extension.
$cluster->sql(<<'SQL');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept, servers = 'shard1');
CREATE INDEX g_n ON t USING global (n) WITH (mode = async);
INSERT INTO t VALUES (1, 4, 'dog', 40), (2, 5, 'eel', 50);
UPDATE t SET k = k || 's', n = n + 1;
DELETE FROM t WHERE k = 'ants';
TRUNCATE t3;
SQL
$cluster->shard(2)->sql(q{UPDATE t SET k = 'fox', n = 60 WHERE id = 5});
$cluster->wait_applied;
is($cluster->faults, '', 'indexes are maintained under publications');
$cluster->sql(<<'SQL');
REINDEX INDEX CONCURRENTLY g_n;
ALTER TABLE t DETACH PARTITION t3;
DROP INDEX g;
SQL
$cluster->wait_until('NOT EXISTS (TABLE global_index.leftover)');
is($_->sql(<<'SQL'), '', 'every table on ' . $_->name . ' has a replica identity')
SELECT oid::regclass FROM pg_class
WHERE relnamespace::regnamespace::text LIKE 'global\_index%' AND relkind = 'r'
  AND relreplident <> 'f' AND pg_get_replica_identity_index(oid) IS NULL
SQL
  for $coordinator, $cluster->shards;

sub subscribe
{
	my ($subscriber, $publisher) = @_;

	$subscriber->sql(sprintf 'CREATE SUBSCRIPTION %s CONNECTION $$%s$$ PUBLICATION everything',
		$subscriber->name, $publisher->connstr('postgres'));
	$subscriber->wait_until(q{NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')});
}

# A subscriber with indexes of its own.  Both coordinators have the same tables
# in the extension's schema, and the rows of one mean nothing to the other.
my ($source, $target) =
  map { GlobalIndex::Cluster->new(shards => 0, prefix => $_) } qw(source_ target_);

$_->sql(<<'SQL') for $source, $target;
CREATE TABLE l (id int PRIMARY KEY, k text) PARTITION BY HASH (id);
CREATE TABLE l0 PARTITION OF l FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE l1 PARTITION OF l FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE UNIQUE INDEX g ON l USING global (k);
SQL
$source->sql(<<'SQL');
CREATE PUBLICATION everything FOR ALL TABLES;
INSERT INTO l SELECT i, 'key' || i FROM generate_series(1, 100) i;
SQL

my $catalog = 'TABLE global_index.coordinator; TABLE global_index.store';
my $before = $target->sql($catalog);

subscribe($target->coordinator, $source->coordinator);
$target->sql('ALTER SUBSCRIPTION target_coordinator REFRESH PUBLICATION');
$source->sql(<<'SQL');
INSERT INTO l VALUES (101, 'new');
UPDATE l SET k = 'changed' || id WHERE id <= 10;
DELETE FROM l WHERE id > 90 AND id <= 100;
BEGIN;
TRUNCATE l0;
INSERT INTO l VALUES (2, 'again');
COMMIT;
SQL
$source->coordinator->wait_for_catchup('target_coordinator');

my $rows = 'SELECT * FROM l ORDER BY id';

is($target->sql($rows), $source->sql($rows), 'a coordinator subscribes to another');
is($target->faults, '', 'its index follows what is applied');
is($target->sql(q{SELECT count(*) FROM global_index.locate('g', 'again')}), 1, 'with one entry for a row');
is($target->sql($catalog), $before, 'and it keeps its own catalog');

done_testing();
