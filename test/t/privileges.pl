# Privileges as in production: no superuser, and a password for every role.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 2);
my $coordinator = $cluster->coordinator;
my @roles = qw(keeper clerk narrow tenant watcher stranger backup);

$ENV{PGPASSWORD} = 'secret';

sub login
{
	my ($node, $role) = @_;
	return sprintf 'host=127.0.0.1 port=%d dbname=postgres user=%s', $node->port, $role;
}

# The output of statements that a role runs, and then the whole of any error.
sub as
{
	my ($role, $sql, $node) = @_;

	$node //= $coordinator;
	my (undef, $output, $error) = $node->psql(
		'postgres', $sql,
		connstr => login($node, $role),
		timeout => $PostgreSQL::Test::Utils::timeout_default,
		extra_params => [ '-v', 'VERBOSITY=verbose' ]);
	return $output . $error;
}

sub denied
{
	my ($role, $sql, $node) = @_;
	return like(as($role, $sql, $node), qr/ERROR:  42501/, "$role may not: $sql");
}

$_->sql(join '', map { "CREATE ROLE $_ LOGIN PASSWORD 'secret';" } @roles)
  for $coordinator, $cluster->shards;

my $columns = 's int, id int, k text, pay int, note text';

$_->sql(<<"SQL") for $cluster->shards;
GRANT CREATE ON DATABASE postgres TO keeper;
GRANT pg_read_all_data TO watcher;
CREATE TABLE t ($columns, PRIMARY KEY (id));
ALTER TABLE t OWNER TO keeper;
GRANT SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON t TO clerk, tenant;
GRANT INSERT, DELETE, SELECT (s, id, note) ON t TO narrow;
GRANT SELECT ON t TO backup;
SQL

for my $s (1, 2)
{
	$coordinator->sql(
		sprintf q{CREATE SERVER s%d FOREIGN DATA WRAPPER postgres_fdw
				  OPTIONS (host '127.0.0.1', port '%d', dbname 'postgres');
				  GRANT USAGE ON FOREIGN SERVER s%1$d TO keeper},
		$s, $cluster->shard($s)->port);
	$coordinator->sql(
		join '',
		map { "CREATE USER MAPPING FOR $_ SERVER s$s OPTIONS (user '$_', password 'secret');" }
		  qw(keeper clerk narrow tenant));
}
$coordinator->sql('GRANT CREATE ON SCHEMA public TO keeper; GRANT pg_monitor TO watcher');

is(as(keeper => <<"SQL"), '', 'an ordinary role sets up a table and its indexes');
CREATE TABLE t ($columns) PARTITION BY LIST (s);
CREATE TABLE t0 PARTITION OF t (PRIMARY KEY (id)) FOR VALUES IN (0);
CREATE FOREIGN TABLE t1 PARTITION OF t FOR VALUES IN (1) SERVER s1 OPTIONS (table_name 't');
CREATE FOREIGN TABLE t2 PARTITION OF t FOR VALUES IN (2) SERVER s2 OPTIONS (table_name 't');
INSERT INTO t SELECT i % 3, i, 'key' || i, 7000 + i, 'note' || i FROM generate_series(1, 3000) i;
CREATE UNIQUE INDEX g ON t USING global (k) INCLUDE (pay) WITH (direct_writes = accept);
CREATE INDEX CONCURRENTLY g_note ON t USING global (note) INCLUDE (pay) WITH (mode = async);
ANALYZE t;
GRANT SELECT, INSERT, UPDATE, DELETE ON t TO clerk, tenant;
GRANT INSERT, DELETE, SELECT (s, id, note) ON t TO narrow;
SQL
$cluster->wait_applied;

# Other roles' writes

is(as(clerk => <<'SQL'), '', 'another role writes through the coordinator');
INSERT INTO t VALUES (0, 4000, 'ant'), (1, 4001, 'bee'), (2, 4002, 'cat');
UPDATE t SET k = 'dog' WHERE k = 'bee';
DELETE FROM t WHERE k = 'cat';
SQL
is(as(narrow => q{INSERT INTO t VALUES (1, 4003, 'eel'); DELETE FROM t WHERE id = 7}),
	'', 'so does one that may not read the key');
is(as(clerk => q{INSERT INTO t VALUES (2, 4004, 'fox')}, $cluster->shard(2)),
	'', 'a role writes straight to a shard');
$cluster->wait_applied;
is(as(keeper => q{SELECT * FROM global_index.verify('g')}), '', 'all of it is in the index');
is($cluster->contacted(q{SET ROLE clerk; SELECT * FROM t WHERE k = 'fox'}),
	'{shard2}', 'their reads are routed');

# Keys in errors

like(as(clerk => q{INSERT INTO t VALUES (2, 4005, 'dog')}),
	qr/23505.*DETAIL: .*\(k\)=\(dog\)/s, 'a role that may read a key sees it in an error');
like(as(narrow => q{INSERT INTO t VALUES (2, 4005, 'dog')}),
	qr/\A(?!.*dog).*23505/s, 'another does not');

# Column privileges

is(as(narrow => q{SELECT id FROM t WHERE note = 'note5'}), 5, 'permitted columns can be read');
denied(narrow => $_)
  for q{SELECT id FROM t WHERE k = 'key5'}, q{SELECT pay FROM t WHERE note = 'note5'},
  q{DELETE FROM t WHERE k = 'key5'}, q{SELECT * FROM global_index.lookup(NULL::t, 'g', 'key5')},
  q{SELECT * FROM global_index.locate('g', 'key5')}, q{SELECT * FROM global_index.hot_keys('g')},
  q{INSERT INTO t VALUES (2, 4005, 'dog') ON CONFLICT (k) DO NOTHING};

# Functions, views and the extension's own tables

my $entries = $cluster->sql(
	q{SELECT entry_table FROM global_index.index_partitions WHERE index_name = 'g'});

for my $role (qw(stranger watcher))
{
	denied($role => $_)
	  for q{SELECT pay FROM t WHERE k = 'key5'}, "TABLE $entries",
	  q{SELECT * FROM global_index.lookup(NULL::t, 'g', 'key5')},
	  q{SELECT * FROM global_index.locate('g', 'key5')},
	  q{SELECT * FROM global_index.hot_keys('g')};
}
denied(clerk => $_)
  for q{SELECT * FROM global_index.verify('g')}, q{SELECT * FROM global_index.reconcile('g')},
  q{SELECT global_index.split_key('g', '["ant"]', 1)}, q{SELECT global_index.take_over('g')},
  q{SELECT global_index.cleanup('s1')}, q{ALTER INDEX g SET (direct_writes = refuse)},
  'REINDEX INDEX g', 'DROP INDEX CONCURRENTLY g', 'CREATE INDEX ON t USING global (pay)',
  "DELETE FROM $entries";
denied(keeper => $_)
  for 'DELETE FROM global_index.member', q{SET global_index.test_points = 'after_take:error'};

my $rows_of_views = join ', ',
  map { "(SELECT count(*) FROM global_index.$_)" } qw(indexes watermarks index_partitions);

is(as($_ => "SELECT $rows_of_views"), '2|6|2', "$_ sees the views") for qw(keeper watcher);
is(as(stranger => "SELECT $rows_of_views"), '0|0|0', 'a role without privileges sees no row');

$cluster->sql("ANALYZE $entries");
is(as(watcher => q{SELECT count(*) FROM pg_stats WHERE schemaname = 'global_index'}),
	0, 'statistics show no key');

# An index expression must never run as a more powerful role.
is(as(keeper => <<'SQL'), '', 'expressions run as the owner');
CREATE FUNCTION as_keeper(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
	ASSERT current_user = 'keeper';
	RETURN $1;
END $$;
CREATE INDEX g_pay ON t USING global (as_keeper(pay)) WITH (direct_writes = accept);
SQL
$cluster->sql(q{SET ROLE clerk; INSERT INTO t VALUES (0, 4010, 'gnu', 1), (1, 4011, 'hen', 2)});
$cluster->shard(1)->sql(q{UPDATE t SET pay = 3 WHERE id = 4011});
$cluster->wait_applied;
$cluster->sql('REINDEX INDEX g_pay');
is($cluster->faults, '', 'also for other writers, the worker and a superuser');
$cluster->sql('DROP INDEX g_pay');

# What the shard itself shows

my $shard = $cluster->shard(1);
my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';

$shard->command_ok([ 'pg_dump', "--file=$dump", '--no-sync', login($shard, $_) ],
	"$_ dumps a shard with no new grant")
  for qw(backup watcher);

# With the coordinator stopped, records stay in the log.
$coordinator->stop;
$shard->sql(q{UPDATE t SET k = 'hidden' WHERE id = 1});
my @relations = split /\n/, $shard->sql(<<'SQL');
SELECT oid::regclass FROM pg_class
WHERE relnamespace::regnamespace::text ~ '^global_index_shard' AND relkind IN ('r', 'v')
SQL
like(join('', map { as(keeper => "TABLE $_", $shard) } @relations),
	qr/hidden/, 'the owner can read the log');
unlike(as(stranger => "TABLE $_", $shard) . as(narrow => "TABLE $_", $shard),
	qr/hidden/, "others find no key in $_")
  for @relations;
unlike(as(narrow => "BEGIN; DELETE FROM t WHERE id = 4; TABLE $_", $shard),
	qr/key4/, "nor do they after a write of their own, in $_")
  for @relations;
$coordinator->start;
$cluster->wait_applied;

my ($log) = grep { /\.log$/ } @relations;
my $reads_log = "has_table_privilege('backup', '$log', 'SELECT')";

is($shard->sql("SELECT $reads_log"), 't', 'a reader of the table reads the log');
$shard->sql('REVOKE USAGE ON SCHEMA public FROM PUBLIC, backup; GRANT USAGE ON SCHEMA public TO keeper');
$shard->wait_until("NOT $reads_log");
like(as(backup => "TABLE $log", $shard), qr/42501|permission denied/, "but not without the table's schema");
$shard->sql('GRANT USAGE ON SCHEMA public TO PUBLIC');

# Row security on the coordinator

is(as(keeper => <<'SQL'), '', 'row security is turned on');
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY even ON t TO tenant USING (id % 2 = 0);
SQL

sub hides_odd_rows
{
	my ($side) = @_;

	is(as(tenant => $_->[0]), $_->[1], "row security on the $side: $_->[0]")
	  for [ q{SELECT pay FROM t WHERE k IN ('key10', 'key13')}, 7010 ],
	  [ q{SELECT count(*) FROM t WHERE k = 'key13'}, 0 ],
	  [ q{SELECT pay FROM t WHERE note = 'note13'}, '' ],
	  [ q{SELECT id FROM global_index.lookup(NULL::t, 'g', 'key10')}, 10 ],
	  [ q{SELECT id FROM global_index.lookup(NULL::t, 'g', 'key13')}, '' ],
	  [ q{UPDATE t SET note = 'x' WHERE k = 'key13' RETURNING id}, '' ];
	unlike(as(tenant => q{SELECT * FROM global_index.locate('g', 'key13')}),
		qr/\[13\]/, "row security on the $side: locate shows no hidden row");
	like(as(tenant => q{INSERT INTO t VALUES (2, 4020, 'key13')}),
		qr/23505/, "row security on the $side: a hidden row keeps its key");
}

hides_odd_rows('coordinator');
unlike(as(tenant => q{INSERT INTO t VALUES (2, 4020, 'key13')}),
	qr/key13/, 'and the error does not show it');
is(as(keeper => q{ALTER TABLE t DISABLE ROW LEVEL SECURITY}), '', 'it is turned off');

# Row security on a shard, which the coordinator is not told about

$shard->sql(<<'SQL');
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY even ON t TO tenant USING (id % 2 = 0);
SQL
$cluster->wait_applied;
hides_odd_rows('shard');

# An owner that sees only some rows cannot build a complete index.
$shard->sql('ALTER TABLE t FORCE ROW LEVEL SECURITY');
denied(keeper => $_)
  for 'CREATE INDEX ON t USING global (pay)', q{SELECT * FROM global_index.reconcile('g')};
$shard->sql('ALTER TABLE t NO FORCE ROW LEVEL SECURITY, DISABLE ROW LEVEL SECURITY');
$cluster->wait_applied;
is(as(keeper => q{SELECT * FROM global_index.verify('g')}), '', 'and damages none');

# Rows are fetched as the role that asks, and even a covering read needs a mapping.
$shard->sql('REVOKE SELECT ON t FROM tenant');
denied(tenant => q{SELECT note FROM t WHERE k = 'key10'});
$cluster->sql('GRANT SELECT ON t TO stranger');
like(as(stranger => q{SELECT pay FROM t WHERE k = 'key10'}),
	qr/42704: user mapping not found/, 'a role without a mapping reads nothing');

# Who may connect without a password

my $last_error = q{(SELECT last_error FROM global_index.watermarks
					WHERE index_name = 'g' AND partition_name = 't1')};

sub needs_password
{
	my ($case) = @_;

	like(as(keeper => $_), qr/2F003.*password/, "$case: $_")
	  for 'CREATE INDEX ON t USING global (pay)', q{SELECT global_index.take_over('g')};
	ok($cluster->wait_until("$last_error LIKE '%password is required%'"), "$case: the worker");
}

$cluster->sql('ALTER USER MAPPING FOR keeper SERVER s1 OPTIONS (DROP password)');
needs_password('no password in the mapping');
$cluster->sql(q{ALTER USER MAPPING FOR keeper SERVER s1 OPTIONS (ADD password 'secret')});
$cluster->wait_until("$last_error IS NULL");

# The socket trusts everybody.
$cluster->sql(sprintf q{ALTER SERVER s1 OPTIONS (SET host '%s')}, $shard->host);
needs_password('a shard that asks for none');
like(as(clerk => q{SELECT note FROM t WHERE k = 'key10'}), qr/2F003/, 'a read is refused too');

$cluster->sql(q{ALTER USER MAPPING FOR keeper SERVER s1 OPTIONS (ADD password_required 'false')});
$cluster->wait_applied;
is(as(keeper => q{SELECT * FROM global_index.verify('g')}), '', 'a superuser may waive the rule');
like(as(clerk => q{SELECT note FROM t WHERE k = 'key10'}), qr/2F003/, 'for that role alone');

done_testing();
