# What the extension keeps on a shard: who can use it, and what a copy of it does.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Session;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 1, shard_conf => "log_statement = 'all'");
my $shard = $cluster->shard(1);
my $coordinator = $cluster->coordinator;

sub as
{
	my ($role, $node, $sql) = @_;
	return $node->outcome("SET SESSION AUTHORIZATION $role; SET client_min_messages = warning; $sql");
}

# Two roles keep an indexed table each in one database of the shard.
$shard->sql('CREATE ROLE analyst IN ROLE pg_read_all_data; CREATE ROLE nosy');
for my $role (qw(a b))
{
	$shard->sql(<<~"SQL");
		CREATE ROLE $role LOGIN;
		GRANT CREATE ON DATABASE postgres TO $role;
		ALTER DEFAULT PRIVILEGES FOR ROLE $role GRANT ALL ON SCHEMAS TO nosy;
		ALTER DEFAULT PRIVILEGES FOR ROLE $role GRANT ALL ON TABLES TO nosy;
		ALTER DEFAULT PRIVILEGES FOR ROLE $role GRANT ALL ON SEQUENCES TO nosy;
		ALTER DEFAULT PRIVILEGES FOR ROLE $role GRANT ALL ON FUNCTIONS TO nosy;
		CREATE TABLE t$role (id int PRIMARY KEY, k text);
		ALTER TABLE t$role OWNER TO $role, ENABLE ROW LEVEL SECURITY
		SQL
	$cluster->sql(<<~"SQL");
		CREATE ROLE $role;
		GRANT CREATE ON SCHEMA public TO $role;
		GRANT USAGE ON FOREIGN SERVER shard1 TO $role;
		CREATE USER MAPPING FOR $role SERVER shard1 OPTIONS (user '$role', password_required 'false');
		SET ROLE $role;
		CREATE TABLE t$role (id int, k text) PARTITION BY RANGE (id);
		CREATE FOREIGN TABLE t${role}1 PARTITION OF t$role DEFAULT SERVER shard1 OPTIONS (table_name 't$role');
		CREATE UNIQUE INDEX g$role ON t$role USING global (k);
		INSERT INTO t$role VALUES (1, 'first')
		SQL
}
$cluster->wait_applied;
my %home = map { $_ => $cluster->sql("SELECT capture_schema('shard1', 't$_')") } qw(a b);

is( $shard->sql(<<~"SQL"), 'f|f|f|f|f', 'neither a neighbour nor default privileges reach into a capture');
	SELECT bool_or(has_schema_privilege(role, '$home{a}', 'CREATE')),
		   bool_or(has_table_privilege(role, '$home{a}.log', 'SELECT, INSERT, UPDATE, DELETE, TRIGGER')),
		   bool_or(has_table_privilege(role, '$home{a}.state', 'UPDATE, TRIGGER')),
		   bool_or(has_sequence_privilege(role, '$home{a}.log_version_seq', 'UPDATE')),
		   bool_or(has_function_privilege(role, '$home{a}.poll'::regproc, 'EXECUTE'))
	FROM unnest('{b,nosy}'::name[]) role
	SQL

subtest 'the records that wait in a log' => sub {
	my $writer = GlobalIndex::Session->new($coordinator);

	# The worker leaves a locked table's log alone.
	$writer->sql('BEGIN; LOCK ta');
	$shard->sql(qq{INSERT INTO $home{a}.log (kind, new_row, run, xid) VALUES ('r', 'hidden', 1, 1)});
	like(as(a => $shard, "TABLE $home{a}.log"), qr/hidden/, 'can be read by the owner');
	unlike(as(analyst => $shard, "TABLE $home{a}.log"), qr/hidden/, 'but not past row security');

	my %secret = map { $_ => (slurp_file($shard->logfile) =~ /$home{$_}\.take\(.*\n.*\$1 = ('[^']+')/)[0] } qw(a b);
	my $take = "INSERT INTO ta VALUES (2, 'own'); SELECT kind, new_row FROM $home{a}.take(%s, 1, 1, '{}', 0)";

	like(as(a => $shard, sprintf "BEGIN; $take", $secret{a}), qr/own/, "a table's secret opens its log");
	is(as(a => $shard, sprintf "BEGIN; $take", $secret{b}), 'f|', "another table's does not");
	is(as(b => $shard, "SELECT new_row FROM $home{a}.taken($secret{a}, 0)"), '', "and none shows others' records");
	$shard->sql("DELETE FROM $home{a}.log WHERE new_row = 'hidden'");
	$writer->quit;
};

subtest 'a role that writes its own user mapping' => sub {
	my $read = q{SET enable_seqscan = off; SELECT k FROM tb WHERE k = 'first'};
	my $hba = $shard->data_dir . '/pg_hba.conf';

	$shard->sql(q{ALTER TABLE tb DISABLE ROW LEVEL SECURITY; CREATE ROLE c LOGIN PASSWORD 'right'; GRANT SELECT ON tb TO c});
	unlink $hba;
	append_to_file($hba, "local all c scram-sha-256\nlocal all all trust\n");
	$shard->restart;
	$cluster->sql('CREATE ROLE c; GRANT SELECT ON tb TO c; GRANT USAGE ON FOREIGN SERVER shard1 TO c');
	as(c => $coordinator, q{CREATE USER MAPPING FOR c SERVER shard1 OPTIONS (user 'c', password 'wrong')});
	$cluster->wait_applied;
	is(as(c => $coordinator, $read), 'error 08001', 'gets nothing from the entries by a name alone');

	as(c => $coordinator, q{ALTER USER MAPPING FOR c SERVER shard1 OPTIONS (SET password 'right')});
	is(as(c => $coordinator, $read), 'first', 'but does once it has logged in');
	$shard->stop;
	is(as(c => $coordinator, $read), 'first', 'and needs the shard no more');
	$shard->start;
};

$cluster->wait_applied;
is($cluster->contacted(q{SET enable_seqscan = off; SELECT * FROM tb WHERE k = 'absent'}),
	'{}', 'a role whose mapping leaves the remote role to libpq is routed too');

subtest 'a copy of the shard' => sub {
	my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';

	$shard->command_ok([ 'pg_dump', '--schema-only', "--file=$dump", 'postgres' ], 'is dumped');
	$shard->sql('CREATE DATABASE restored');
	$shard->safe_psql(restored => slurp_file($dump));
	$shard->sql('CREATE DATABASE copied TEMPLATE restored');
	is( $shard->safe_psql(
			$_, "INSERT INTO ta VALUES (1, 'a'); UPDATE ta SET k = 'b'; TRUNCATE ta; SELECT count(*) FROM $home{a}.log"),
		0,
		"takes writes and logs nothing: $_") for qw(restored copied);
	is(as(a => $shard, q{INSERT INTO ta VALUES (2, 'a')}), 'error 55000', 'while the shard itself refuses them');
};

subtest "another role's schema under our name" => sub {
	$cluster->sql('DROP INDEX ga');
	$shard->wait_until("to_regnamespace('$home{a}') IS NULL");
	as(b => $shard, "CREATE SCHEMA $home{a}; GRANT ALL ON SCHEMA $home{a} TO PUBLIC");
	is(as(a => $coordinator, 'CREATE INDEX ga ON ta USING global (k)'), 'error 42501', 'is not used');
	$shard->sql("DROP SCHEMA $home{a}");
};

subtest 'a shard that hides its WAL' => sub {
	my $epoch = q{SELECT owner_epoch FROM global_index.watermarks WHERE index_name = 'ga'};

	$shard->sql('REVOKE ALL ON FUNCTION pg_current_wal_lsn FROM PUBLIC');
	is(as(a => $coordinator, 'CREATE UNIQUE INDEX ga ON ta USING global (k)'), '', 'can be indexed');
	$cluster->wait_applied;
	is(as(a => $coordinator, q{INSERT INTO ta VALUES (2, 'first')}), 'error 23505', 'and keeps keys unique');

	my $before = $cluster->sql($epoch);

	$shard->restart;
	$cluster->wait_until("($epoch) > $before");
	$cluster->wait_applied;
	is($cluster->faults, '', 'is reconciled after a restart, which may have been a failover');
};

SKIP:
{
	skip 'virtual columns came with PostgreSQL 18', 1 if $shard->sql('SHOW server_version_num') < 180_000;

	$shard->sql('CREATE TABLE v (id int PRIMARY KEY, email text, k text GENERATED ALWAYS AS (lower(email)) VIRTUAL)');
	$cluster->sql(<<~'SQL');
		CREATE TABLE v (id int, email text, k text) PARTITION BY RANGE (id);
		CREATE FOREIGN TABLE v1 PARTITION OF v DEFAULT SERVER shard1 OPTIONS (table_name 'v')
		SQL
	is($cluster->outcome('CREATE UNIQUE INDEX ON v USING global (k)'), 'error 0A000', 'a virtual column is refused');
}

done_testing();
