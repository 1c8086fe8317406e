# Set-ups in which postgres_fdw works, so that our own connections have to.
use strict;
use warnings FATAL => 'all';

use File::Basename qw(dirname);
use GlobalIndex::Stage;
use IO::Socket::UNIX;
use PostgreSQL::Test::Utils;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	shard_conf => "log_statement = 'all'",
	indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept)');
my $coordinator = $stage->coordinator;
my $host = $coordinator->host;
my $port = $stage->shard(2)->port;

my $read = "SELECT id FROM t WHERE k = 'bee' AND live";
my $ours = "FROM pg_stat_activity WHERE application_name = 'global_index'";

# Does the worker bring an entry for a row that is written straight on a shard?
sub is_followed
{
	my ($number, $id) = @_;

	$stage->on($number)->sql("INSERT INTO t VALUES ($number, $id, 'k$id')");
	return $stage->wait_until("EXISTS (SELECT FROM global_index.locate('by_k', 'k$id'))");
}

# A socket that takes connections, and says nothing by itself
sub listener
{
	my $number = PostgreSQL::Test::Cluster::get_free_port();
	return ($number, IO::Socket::UNIX->new(Local => "$host/.s.PGSQL.$number", Listen => 50));
}

for my $number (1 .. 3)
{
	$stage->on($number)->sql("CREATE ROLE reader LOGIN; GRANT SELECT ON t TO reader");
	$stage->sql("CREATE USER MAPPING FOR PUBLIC SERVER shard$number OPTIONS (user 'reader', password_required 'false')");
}
$stage->sql(<<~'SQL');
	CREATE ROLE reader LOGIN PASSWORD 'secret';
	CREATE ROLE ann;
	CREATE ROLE bob;
	GRANT SELECT ON t TO PUBLIC;
	SELECT postgres_fdw_disconnect_all()
	SQL

subtest 'postgres_fdw_disconnect' => sub {
	my $session = $stage->session;

	$stage->wait_until("NOT EXISTS (SELECT $ours)", 3);
	$session->sql("SELECT FROM t WHERE k IN ('bee', 'cat') AND live");
	is($session->ask("SELECT postgres_fdw_disconnect('shard2')"), 't', 'finds a connection to close');
	ok($stage->wait_until("NOT EXISTS (SELECT $ours)", 2), 'and closes it');
	is($stage->on(3)->sql("SELECT count(*) $ours"), 1, 'but none to another server');
	is($session->ask('SELECT postgres_fdw_disconnect_all()') . $session->ask('SELECT postgres_fdw_disconnect_all()'),
		'tf', 'postgres_fdw_disconnect_all() finds that one, once');
	ok($stage->wait_until("NOT EXISTS (SELECT $ours)", 3), 'and closes it');
};

subtest 'keep_connections' => sub {
	my $session = $stage->session;

	$stage->sql("ALTER SERVER shard2 OPTIONS (ADD keep_connections 'off')");
	$session->sql("CREATE INDEX CONCURRENTLY by_n ON t USING global (n) WITH (servers = 'shard2', direct_writes = accept)");
	$session->sql("UPDATE t SET n = 7 WHERE k = 'bee'");
	is($session->ask($read), 2, 'a session builds, writes and reads');
	ok($stage->wait_until("NOT EXISTS (SELECT $ours)", 2), 'and keeps no connection');
	$session->sql('DROP INDEX by_n; ALTER SERVER shard2 OPTIONS (DROP keep_connections)');
	$stage->wait_applied;
};

subtest 'a lock on the shard' => sub {
	my $session = $stage->session;
	my $shard = GlobalIndex::Session->new($stage->shard(2));
	my $waits = "wait_event_type = 'Lock'";

	$session->sql("$read; SET global_index.remote_timeout = '10ms'");
	$shard->sql('BEGIN; LOCK t');
	$session->start($read);
	ok($stage->wait_until("EXISTS (SELECT $ours AND $waits AND query_start < now() - interval '100ms')", 2),
		'a read waits beyond remote_timeout');
	$shard->sql('COMMIT');
	is($session->finish, 2, 'and then gets its row');

	my $pid = $session->sql('SELECT pg_backend_pid()');
	$session->sql("RESET ALL; SET global_index.fast_reads = off; BEGIN; INSERT INTO t VALUES (3, 9, 'kept'); SAVEPOINT p");
	$shard->sql('BEGIN; LOCK t');
	$session->start($read);
	$stage->wait_until("EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'postgres_fdw' AND $waits)", 2);
	$stage->sql("SELECT pg_cancel_backend($pid)");
	is($session->finish, 'error 57014', "a read over postgres_fdw's connection can be cancelled");
	$shard->sql('COMMIT');
	is($session->ask("ROLLBACK TO p; $read; COMMIT") . $stage->find('kept'), '29', 'and its transaction goes on');
};

subtest 'two roles on one mapping' => sub {
	my $session = $stage->session;
	my $both = "SET ROLE ann; $read; SET ROLE bob; $read";

	$session->sql($both);
	my $offset = -s $stage->shard(2)->logfile;
	is($session->ask($both), "2\n2", 'both read');
	is(scalar(() = slurp_file($stage->shard(2)->logfile, $offset) =~ /execute global_index_\w+: SELECT id/g),
		2, 'with a prepared statement');

	$session->sql("BEGIN ISOLATION LEVEL REPEATABLE READ; $read; COMMIT");
	$stage->on(2)->sql("ALTER ROLE reader NOLOGIN; SELECT pg_terminate_backend(pid, 60000) $ours");
	is($session->ask($read), 2, 'a read falls back if the shard refuses to reconnect');
	$stage->on(2)->sql('ALTER ROLE reader LOGIN');
};

SKIP:
{
	skip 'this release cannot restrict foreign tables', 1
	  if $stage->sql("SELECT current_setting('restrict_nonsystem_relation_kind', true) IS NULL") eq 't';
	my $session = $stage->session;

	$session->sql("SET restrict_nonsystem_relation_kind = 'foreign-table'");
	is(join(', ', map { $session->ask($_) } $read, "SELECT id FROM t WHERE k = 'bee'"),
		'error 55000, error 55000', 'restrict_nonsystem_relation_kind holds for routed reads');
}

SKIP:
{
	skip 'use_scram_passthrough needs PostgreSQL 18', 3 if $stage->sql('SHOW server_version_num') < 180_000;

	my $verifier = $stage->sql("SELECT rolpassword FROM pg_authid WHERE rolname = 'reader'");

	$stage->on(2)->sql(<<~"SQL");
		ALTER ROLE reader PASSWORD '$verifier';
		CREATE TABLE u (s int, id int PRIMARY KEY, k text);
		ALTER TABLE u OWNER TO reader;
		GRANT CREATE ON DATABASE postgres TO reader
		SQL
	$stage->sql(<<~"SQL");
		CREATE SERVER by_tcp FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '127.0.0.1', port '$port', dbname 'postgres', use_scram_passthrough 'true');
		CREATE USER MAPPING FOR reader SERVER by_tcp OPTIONS (user 'reader');
		GRANT USAGE ON FOREIGN SERVER by_tcp TO reader;
		GRANT CREATE ON SCHEMA public TO reader;
		SET ROLE reader;
		CREATE TABLE u (s int, id int, k text) PARTITION BY LIST (s);
		CREATE FOREIGN TABLE u1 PARTITION OF u FOR VALUES IN (1) SERVER by_tcp OPTIONS (table_name 'u');
		RESET ROLE
		SQL

	my $create = 'CREATE INDEX u_k ON u USING global (k)';
	my (undef, undef, $error) = $coordinator->psql('postgres', "SET ROLE reader; $create");
	like($error, qr/password is required.*HINT:  use_scram_passthrough/s, 'a session without SCRAM keys is told why');
	is( $coordinator->sql("$create; INSERT INTO u VALUES (1, 1, 'a'); SELECT count(*) FROM global_index.verify('u_k')",
			connstr => 'host=127.0.0.1 dbname=postgres user=reader password=secret port=' . $coordinator->port),
		0, 'one that has them builds and verifies an index');
	ok($stage->wait_until("EXISTS (SELECT FROM global_index.watermarks WHERE last_error ~ 'password is required')"),
		'the worker, which has none, shows that');
	$stage->sql('DROP TABLE u; DROP SERVER by_tcp CASCADE');
}

subtest 'a server that is too old' => sub {
	my ($old_port, $socket) = listener();

	$stage->sql(<<~"SQL");
		SELECT add_server('old', '$host', '$old_port', 'postgres');
		CREATE TABLE v (s int, id int, k text) PARTITION BY LIST (s);
		CREATE FOREIGN TABLE v1 PARTITION OF v FOR VALUES IN (1) SERVER old
		SQL
	for ([ '13.4', 'v USING global (k)' ], [ '14.9', "t USING global (n) WITH (servers = 'old', direct_writes = accept)" ])
	{
		my ($version, $index) = @$_;
		my $session = $stage->session->start("\\set VERBOSITY terse\nCREATE INDEX ON $index");
		my $client = $socket->accept;

		# The protocol's messages for a login
		sysread $client, my $startup, 1000;
		syswrite $client, join '', map { pack 'a N a*', $_->[0], 4 + length $_->[1], $_->[1] }
		  [ R => pack 'N', 0 ], [ S => "server_version\0$version\0" ], [ Z => 'I' ];
		$session->finish;
		like($session->{received}, qr/ERROR:  server "old" runs PostgreSQL \Q$version\E, which is too old/,
			"$version is refused by name");
	}
};

subtest 'a silent first host' => sub {
	my ($silent_port, $socket) = listener();
	my $session = $stage->session;

	$stage->sql("ALTER SERVER shard2 OPTIONS (SET host '$host,$host', SET port '$silent_port,$port', connect_timeout '1')");
	$stage->wait_applied;
	ok(is_followed(2, 20), 'the worker goes on to the second');
	ok($session->ask_until("SET global_index.remote_timeout = 0; SELECT count(*) FROM global_index.verify('by_k')", 0),
		'and so does a session');
};

subtest 'a slow name lookup' => sub {
	my $folder = PostgreSQL::Test::Utils::tempdir;
	local $ENV{SLOW_LOOKUP} = "$folder/gate";

	system_or_bail(qw(cc -shared -fPIC -o), "$folder/slow.so", dirname(__FILE__) . '/../lib/slow_lookup.c', '-ldl');
	{
		local $ENV{LD_PRELOAD} = "$folder/slow.so";
		$coordinator->stop;
		$coordinator->start;
	}
	$stage->on(2)->sql("ALTER ROLE CURRENT_USER PASSWORD 'secret'");
	$stage->wait_applied;

	append_to_file($ENV{SLOW_LOOKUP}, '');
	$stage->sql(<<~"SQL");
		BEGIN;
		ALTER USER MAPPING FOR CURRENT_USER SERVER shard2 OPTIONS (password 'secret');
		ALTER SERVER shard2 OPTIONS (SET host 'slow.test', SET port '$port');
		COMMIT
		SQL
	$stage->wait_until("(pg_stat_file('$ENV{SLOW_LOOKUP}')).size > 0");
	ok(is_followed(1, 30), 'the worker follows the other shards meanwhile');
	unlink $ENV{SLOW_LOOKUP};
	ok(is_followed(2, 31), 'and that one once it has the address');
	is($stage->find('k31'), 31, 'a session finds it by its name too');
};

done_testing();
