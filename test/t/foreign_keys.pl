# Foreign keys to a global key under load, and after a dump and pg_upgrade.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::PgUpgrade qw(upgrade_target pg_upgrade_ok);
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new;
my $node = $cluster->coordinator;

$cluster->make_t('mixed');
$node->sql(<<'SQL');
ALTER TABLE t ADD UNIQUE (id);
CREATE TABLE orders (id int PRIMARY KEY, m int, up int REFERENCES orders ON DELETE SET NULL) PARTITION BY LIST (m);
CREATE TABLE orders1 PARTITION OF orders FOR VALUES IN (1);
CREATE TABLE orders2 PARTITION OF orders FOR VALUES IN (2);
CREATE TABLE items (id int REFERENCES orders ON DELETE CASCADE, m int) PARTITION BY LIST (m);
CREATE TABLE items1 PARTITION OF items DEFAULT;
SQL
$cluster->wait_ready;

my $add = 'CREATE TABLE kids (id int REFERENCES t (id) ON DELETE CASCADE)';
$cluster->shard(3)->configure('max_prepared_transactions = 0')->restart;
is($node->outcome($add), 'error 55000', 'a shard has to allow prepared transactions');
$cluster->shard(3)->configure('max_prepared_transactions = 8')->restart;
$node->sql($add);
$cluster->wait_applied;

# No key is used twice, so an orphan would stay one.
$node->sql(<<'SQL');
CREATE SEQUENCE keys START 10;
CREATE FUNCTION change(action int, age int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	key int := (SELECT last_value - age FROM keys);
BEGIN
	CASE action
		WHEN 1 THEN
			key := nextval('keys');
			INSERT INTO orders VALUES (key, 1);
			INSERT INTO t VALUES (1 + key % 3, key);
		WHEN 2, 3 THEN INSERT INTO items VALUES (key, 1);
		WHEN 4, 5 THEN INSERT INTO kids VALUES (key);
		WHEN 6 THEN UPDATE orders SET m = 3 - m WHERE id = key;
		WHEN 7 THEN DELETE FROM orders WHERE id = key;
		WHEN 8 THEN DELETE FROM t WHERE id = key;
	END CASE;
EXCEPTION WHEN foreign_key_violation THEN
	NULL;
END $$;
SQL

my $folder = PostgreSQL::Test::Utils::tempdir;
my @levels = ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE');
append_to_file("$folder/$_", <<"SQL") for @levels;
\\set action random(1, 8)
\\set age random(0, 1)
BEGIN ISOLATION LEVEL $_;
SELECT change(:action, :age);
COMMIT;
SQL
$node->command_ok(
	[ qw(pgbench --no-vacuum --client=4 --transactions=150 --max-tries=5), (map { "--file=$folder/$_" } @levels), 'postgres' ],
	'parents and children are changed at once');
is($node->sql('SELECT id FROM items EXCEPT SELECT id FROM orders'), '', 'no orphan of a local partition');
is($node->sql('SELECT id FROM kids EXCEPT SELECT id FROM t'), '', 'no orphan of a shard');

$node->sql('INSERT INTO orders VALUES (1, 2); INSERT INTO items VALUES (1); INSERT INTO kids VALUES (2)');
my $definitions = q{
	SELECT conrelid::regclass::text, conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f'
	UNION ALL
	SELECT tgrelid::regclass::text, tgfoid::regproc::text, '' FROM pg_trigger WHERE tgname ~ '^RI_'
	ORDER BY 1, 2, 3};
my $original = $node->sql($definitions);

sub keys_hold_ok
{
	my ($copy, $how, $shard_deletion) = @_;

	is($copy->sql($definitions), $original, "$how: the same definitions");
	is($copy->outcome("INSERT INTO $_ VALUES (-1)"), 'error 23503', "$how: $_ needs a parent") for qw(items kids);
	is($copy->outcome('INSERT INTO kids VALUES (2); DELETE FROM orders WHERE id = 1; SELECT count(*) FROM items WHERE id = 1'),
		0, "$how: a deletion cascades");
	is($copy->outcome('DELETE FROM t WHERE id = 2; SELECT count(*) FROM kids WHERE id = 2'),
		$shard_deletion, "$how: a deletion on a shard leaves no orphan");
	return;
}

my $restored = GlobalIndex::Node->new('restored');
$restored->init;
$restored->configure("shared_preload_libraries = 'global_index'")->start;
$node->command_ok([ qw(pg_dump --format=custom), "--file=$folder/dump", 'postgres' ], 'pg_dump');
$restored->command_ok([ qw(pg_restore --exit-on-error --jobs=4 --dbname=postgres), "$folder/dump" ], 'pg_restore');
keys_hold_ok($restored, 'restored', 'error 55000');
$restored->stop;

my $new = upgrade_target($node);
$node->stop;
pg_upgrade_ok($node, $new);
$new->configure("shared_preload_libraries = 'global_index'")->start;
$cluster->set_coordinator($new);
$cluster->wait_applied;
keys_hold_ok($new, 'upgraded', 0);

done_testing();
