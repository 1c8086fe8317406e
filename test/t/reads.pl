# Routed reads: in one round trip, behind a pooler, and under concurrent updates.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Session;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 3);
my $coordinator = $cluster->coordinator;
my $shard = $cluster->shard(2);

$cluster->make_t('foreign');
$cluster->sql(<<'SQL');
	CALL on_shards($$ALTER TABLE t ADD day date DEFAULT '2020-03-04';
					 CREATE TABLE more (LIKE t INCLUDING ALL)$$);
	ALTER TABLE t ADD day date;
	CREATE FOREIGN TABLE t4 PARTITION OF t FOR VALUES IN (4) SERVER shard2 OPTIONS (table_name 'more');
	INSERT INTO t VALUES (4, 4, 'dog', 40, 'd');
	CREATE UNIQUE INDEX by_k ON t USING global (k);
	CREATE INDEX by_n ON t USING global (n);
SQL

# The other roles of this test differ from the owner only on the second shard.
my $user = $shard->sql('SELECT user');
$cluster->sql("CREATE USER MAPPING FOR PUBLIC SERVER shard$_ OPTIONS (user '$user', password_required 'false')")
  for 1, 3;
$cluster->wait_applied;

my $bee = q{SELECT note FROM t WHERE k = 'bee'};
my $both = q{SELECT note FROM t WHERE k IN ('bee', 'dog') ORDER BY k};
my $fdw_connections = 'SELECT count(*) FROM postgres_fdw_get_connections()';

# The output of statements in a new session, then how many connections
# postgres_fdw has made for them.
sub fresh
{
	my ($sql) = @_;
	return $cluster->sql("$sql; $fdw_connections") =~ s/\n/ /gr;
}

subtest 'a read that needs no lasting snapshot does without postgres_fdw' => sub {
	is(fresh($bee), 'b 0', 'one row');
	is(fresh(q{SELECT note FROM t WHERE n > 0 ORDER BY n LIMIT 4}), 'a b c d 0', 'several shards');
	is(fresh("PREPARE q AS $bee; EXECUTE q; EXECUTE q"), 'b b 0', 'prepared');
	is(fresh("SET global_index.fast_reads = off; $bee"), 'b 1', 'turned off');
	is(fresh("BEGIN; $bee; $bee; COMMIT"), 'b b 0', 'in a transaction block');
	is(fresh("BEGIN ISOLATION LEVEL REPEATABLE READ; $bee; COMMIT"), 'b 1', 'in REPEATABLE READ');
	is(fresh("$bee UNION ALL $bee"), 'b b 1', 'two scans');
	is( fresh(<<"SQL"), 'new 1', 'after a write in the same function');
		CREATE FUNCTION pg_temp.f(OUT seen text) LANGUAGE plpgsql AS \$\$
		BEGIN
			UPDATE t2 SET note = 'new';
			seen := ($bee);
			UPDATE t2 SET note = 'b';
		END \$\$;
		SELECT pg_temp.f()
SQL
};

subtest 'the second connection copes with the shard' => sub {
	my $session = GlobalIndex::Session->new($coordinator);

	$shard->sql(q{ALTER DATABASE postgres SET datestyle = 'SQL, DMY'});
	is(fresh(q{SELECT day FROM t WHERE k = 'bee'}), '2020-03-04 0', 'its formats');
	$shard->sql('ALTER DATABASE postgres RESET datestyle');

	is($session->sql($bee), 'b', 'a statement is prepared');
	$shard->sql('ALTER TABLE t ALTER note TYPE varchar(20)');
	is($session->sql("$bee; $bee"), "b\nb", 'a change of its result type');

	$shard->sql(q{SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
				  WHERE application_name = 'global_index'});
	is($session->sql($bee), 'b', 'a lost connection');
	$session->quit;

	$shard->sql('CREATE ROLE reader LOGIN CONNECTION LIMIT 1;
		GRANT SELECT ON t TO reader; GRANT SELECT (s, id, k, n) ON more TO reader');
	$cluster->sql(q{CREATE ROLE reader; GRANT SELECT ON t TO reader;
		CREATE USER MAPPING FOR reader SERVER shard2 OPTIONS (user 'reader', password_required 'false')});
	$cluster->wait_applied;
	$session->sql("SET ROLE reader; BEGIN ISOLATION LEVEL REPEATABLE READ; $bee; COMMIT");
	is($session->sql($bee), 'b', 'no room for another connection');
	is($session->ask($both), 'error 42501', 'the remote role has no more rights');
};

subtest 'behind PgBouncer in transaction mode' => sub {
	my ($program) = grep { -x } map { "$_/pgbouncer" } split(/:/, $ENV{PATH}), '/usr/sbin';
	plan skip_all => 'pgbouncer is not installed' if !$program;

	my $folder = PostgreSQL::Test::Utils::tempdir_short();
	my ($host, $port) = ($shard->host, $shard->port);
	append_to_file("$folder/users", qq{"$user" ""\n});
	append_to_file("$folder/pgbouncer.ini", <<"INI");
[databases]
postgres = host=$host port=$port
[pgbouncer]
unix_socket_dir = $folder
listen_port = $port
auth_type = trust
auth_file = $folder/users
pool_mode = transaction
server_round_robin = 1
INI
	my $pooler = IPC::Run::start([ $program, '-q', "$folder/pgbouncer.ini" ]);
	my $pooled = "host=$folder port=$port dbname=postgres";
	$cluster->wait_until("(SELECT true FROM dblink('$pooled', 'SELECT 1') AS (n int))");

	# Only this session's reads go through the pooler.
	$cluster->sql(<<"SQL");
		CREATE ROLE pooled SUPERUSER;
		CREATE USER MAPPING FOR pooled SERVER shard2 OPTIONS (user '$user');
		ALTER SERVER shard2 OPTIONS (SET host '$folder');
SQL
	$cluster->wait_applied;

	my @sessions = map { GlobalIndex::Session->new($coordinator, 'SET ROLE pooled') } 1 .. 2;
	my @by_shard_key = ('SELECT day FROM t WHERE s = 2 AND id = 2', 'SELECT day FROM t WHERE s IN (2, 4)');
	for my $sql (($bee, $both, q{SELECT day FROM t WHERE k = 'bee'}, @by_shard_key) x 3)
	{
		my $expected = $cluster->sql("SET global_index.enable_routing = off; $sql");
		is($_->ask($sql), $expected, $sql) for @sessions;
	}
	# A connection falls back once at most, when it finds out about the pooler.
	my $probe = "SELECT WHERE postgres_fdw_disconnect_all() IS NULL; $bee; $fdw_connections";
	like($sessions[0]->ask("$probe; $probe"), qr/^b\n0$/m, 'reads stay off postgres_fdw');
	is($sessions[0]->ask("$by_shard_key[0]; $fdw_connections"), "2020-03-04\n0", 'also those by shard key');
	$_->quit for @sessions;

	$cluster->sql("ALTER SERVER shard2 OPTIONS (SET host '$host')");
	$pooler->kill_kill;
	$cluster->wait_applied;
};

$cluster->sql(<<'SQL');
	TRUNCATE t;
	INSERT INTO t (s, id, k, n, note)
	SELECT i / 10 + 1, i, 'k' || i, 100 + i, 'x' FROM generate_series(0, 29) i;
SQL
$cluster->wait_applied;

subtest 'a row key changes after the entries were judged' => sub {
	my $holder = GlobalIndex::Session->new($coordinator);
	my $reader = GlobalIndex::Session->new($coordinator,
		q{SET global_index.test_points = 'route_after_judging:wait'});

	for my $fast_reads (qw(on off))
	{
		$holder->sql(q{SELECT pg_advisory_lock(hashtext('route_after_judging'))});
		$reader->sql("SET global_index.fast_reads = $fast_reads");
		ok($reader->start_blocked(q{SELECT k, note FROM t WHERE n > 0 ORDER BY n LIMIT 2}), 'waits');

		# The entry that the reader will find now leads nowhere.
		$holder->sql('UPDATE t1 SET id = 99 WHERE id = 0');
		$holder->sql('SELECT pg_advisory_unlock_all()');
		is($reader->finish, "k0|x\nk1|x", "the row is found, with fast_reads $fast_reads");
		$holder->sql('UPDATE t1 SET id = 0 WHERE id = 99');
	}
};

subtest 'a key changes after the first rows were returned' => sub {
	my $holder = GlobalIndex::Session->new($coordinator);
	my $reader = GlobalIndex::Session->new($coordinator);

	# Only then are rows returned before all are fetched.
	$cluster->sql(<<'SQL');
		ALTER INDEX by_n SET (direct_writes = refuse);
		CREATE FUNCTION pause(id int) RETURNS int STABLE LANGUAGE plpgsql
		AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN id; END'
SQL
	$cluster->wait_applied;

	$holder->sql('SELECT pg_advisory_lock(1)');
	ok($reader->start_blocked(<<'SQL'), 'waits with the first row');
		SELECT pause(id) FROM t, LATERAL (SELECT WHERE note = 'x' AND id IN (1, 15, 25) OFFSET 0) wanted
		WHERE n > 0 ORDER BY n LIMIT 3
SQL
	$cluster->sql('UPDATE t3 SET n = 1 WHERE id = 25');
	$holder->sql('SELECT pg_advisory_unlock_all()');
	is($reader->finish, "1\n15\n25", 'the row keeps its place');
};

# Every row matches throughout.  A wrong answer divides by zero.
my $check = <<'SQL';
	SELECT 1 / (count(*) = 30 AND count(DISTINCT id) = 30 AND bool_and(n >= previous))::int
	FROM (SELECT *, lag(n) OVER () AS previous FROM (%s) AS answer) AS pairs;
SQL
my $folder = PostgreSQL::Test::Utils::tempdir;
my @scripts = (
	"\\set id random(0, 29)\n\\set n random(1, 1000)\nUPDATE t SET n = :n WHERE s = :id / 10 + 1 AND id = :id;",
	map { sprintf $check, $_ } 'SELECT id, n, note FROM t WHERE n > 0 ORDER BY n LIMIT 40',
	'SELECT id, n FROM t WHERE n > 0 ORDER BY n LIMIT 40',
	'SELECT id, n FROM t WHERE n > 0 AND note IS NOT NULL ORDER BY n LIMIT 40',
	'SELECT id, n FROM t WHERE n = ANY (ARRAY(SELECT generate_series(1, 1000))) AND note IS NOT NULL ORDER BY n');
append_to_file("$folder/$_", $scripts[$_]) for keys @scripts;

my $reads = q{SELECT routed_reads FROM global_index.indexes WHERE index_name = 'by_n'};
my $before = $cluster->sql($reads);
$coordinator->command_like(
	[   qw(pgbench -n -c 4 -t 150 --max-tries=100),
		(map { ('-f', "$folder/$_") } 0, keys @scripts), 'postgres'
	],
	qr{processed: 600/600},
	'ordered scans under updates return each row once, in order');
cmp_ok($cluster->sql($reads) - $before, '>', 200, 'and they were routed');

done_testing();
