# Queries by shard key: their round trips, and what they keep of postgres_fdw's.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Relay;
use GlobalIndex::Session;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 2);
my @relays = map { GlobalIndex::Relay->new($_) } $cluster->shards;

# Partitions 1 and 3 are on the first shard, and 2 and 4 on the second.  Those
# of the second have their columns in another order, and under other names.
$cluster->sql("ALTER SERVER shard$_ OPTIONS (SET port '" . $relays[ $_ - 1 ]->port . "')") for 1, 2;
$cluster->sql(<<'SQL');
	CREATE TABLE t (s int NOT NULL, id int NOT NULL, k text, day date, note text) PARTITION BY LIST (s);
	CREATE TABLE local AS SELECT generate_series(1, 3) AS id;
	CREATE ROLE app;
	GRANT ALL ON t, local TO app;
SQL
$_->sql('CREATE ROLE app LOGIN; ALTER ROLE app SET datestyle = german') for $cluster->shards;
for my $s (1 .. 4)
{
	my ($shard, $note) = $s % 2 ? (1, 'note') : (2, 'A note');

	$cluster->shard($shard)->sql(<<"SQL");
		CREATE TABLE t$s (s int, id int, k text, day date, "$note" text, PRIMARY KEY (s, id));
		INSERT INTO t$s SELECT $s, i, 'k$s-' || i, date '2030-01-01' + i, 'x' FROM generate_series(1, 3000) i;
		GRANT ALL ON t$s TO app;
SQL
	my @columns = ('s int NOT NULL', 'id int NOT NULL', 'k text', 'day date', "note text OPTIONS (column_name '$note')");
	$cluster->sql(<<"SQL");
		CREATE FOREIGN TABLE t$s (@{[ join ', ', $s % 2 ? @columns : reverse @columns ]}) SERVER shard$shard;
		ALTER TABLE t ATTACH PARTITION t$s FOR VALUES IN ($s);
SQL
}
$cluster->sql("CREATE USER MAPPING FOR app SERVER shard$_ OPTIONS (user 'app', password_required 'false')") for 1, 2;
$cluster->sql('CREATE UNIQUE INDEX by_k ON t USING global (k)');
$cluster->wait_applied;

my $session = GlobalIndex::Session->new($cluster->coordinator, 'SET ROLE app');
my $plain = GlobalIndex::Session->new($cluster->coordinator, 'SET global_index.fast_reads = off');
my $row = 'SELECT note FROM t WHERE s = 1 AND id = 7';

# The output of statements, and their round trips.
sub counted
{
	my ($sql) = @_;
	my $trips = 0;

	$trips -= $_->trips('app') for @relays;
	my $output = $session->ask($sql);
	$trips += $_->trips('app') for @relays;
	return ($output, $trips);
}

# They have to give what postgres_fdw gives, also once they are prepared.
sub takes
{
	my ($expected, $sql) = @_;
	my $answer = $plain->sql($sql);
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$session->ask($sql);
	my ($output, $trips) = counted($sql);
	is($output, $answer, "answer of $sql");
	return $expected eq 'more' ? cmp_ok($trips, '>', 3, 'through postgres_fdw') : is($trips, $expected, 'round trips');
}

sub in_both
{
	my ($sql) = @_;

	$_->sql($sql) for $session, $plain;
	return;
}

subtest 'one round trip for each shard' => sub {
	takes(1, $_)
	  for 'SELECT * FROM t WHERE s = 1 AND id = 7',
	  'SELECT * FROM t WHERE 7::bigint = id AND s = 2',
	  'SELECT t FROM t WHERE s = 2 AND id = 7',
	  'SELECT 1 FROM t WHERE s = 2 AND id = 7',
	  'SELECT * FROM t WHERE s = 2 AND id = -1',
	  q{SELECT id FROM t WHERE s = 2 AND id = 7 AND day = '2030-01-08' AND note = 'x'},
	  q{SELECT id FROM t WHERE s = 2 AND id = 7 AND note = 'it''s \\ not'},
	  q{SELECT * FROM t WHERE s = 1 AND k = 'k1-7'},
	  'SELECT * FROM t WHERE s = 1 AND id < 500 ORDER BY id',
	  'SELECT * FROM t WHERE s = 2 ORDER BY id DESC LIMIT 3 OFFSET 200',
	  'SELECT id FROM t WHERE s = 2 AND id < 50 AND note || id::text LIKE $$%7$$ ORDER BY id LIMIT 2',
	  'SELECT count(*), max(day) FROM t WHERE s = 1',
	  'SELECT EXISTS (SELECT FROM t WHERE s = 1 AND id = 7)',
	  'SELECT s, k FROM t WHERE s IN (1, 3) AND id = 7 ORDER BY s',
	  'SELECT a.k, b.k FROM t a JOIN t b USING (id) WHERE a.s = 1 AND b.s = 3 AND id = 7',
	  'SELECT id, k FROM t JOIN local USING (id) WHERE s = 1 AND t.id < 9 ORDER BY id',
	  "BEGIN; SAVEPOINT p; $row; COMMIT",
	  "BEGIN; DECLARE c SCROLL CURSOR FOR $row; FETCH c; MOVE ABSOLUTE 0 c; FETCH ALL c; COMMIT",
	  "DECLARE c CURSOR WITH HOLD FOR $row; FETCH c; CLOSE c",
	  "DO 'BEGIN ASSERT ($row) = ''x''; END'";
	takes(2, 'SELECT s, k FROM t WHERE s IN (1, 2) AND id = 7 ORDER BY s');

	in_both('SET enable_partitionwise_aggregate = on');
	takes(1, 'SELECT s, count(*), max(day) FROM t WHERE s = 2 GROUP BY s');
	in_both('RESET enable_partitionwise_aggregate');
};

subtest 'prepared' => sub {
	in_both(q{SET datestyle = 'SQL, DMY';
		PREPARE one(int, int) AS SELECT * FROM t WHERE s = $1 AND id = $2;
		PREPARE few(int, date, int) AS SELECT * FROM t WHERE s = $1 AND day > $2 ORDER BY day LIMIT $3});
	for my $async (qw(false true))
	{
		$cluster->sql("ALTER SERVER shard$_ OPTIONS (ADD async_capable '$async')") for 1, 2;
		for my $mode (qw(force_custom_plan force_generic_plan))
		{
			in_both("SET plan_cache_mode = $mode");
			takes(1, $_) for 'EXECUTE one(1, 7)', 'EXECUTE one(2, 8)', q{EXECUTE few(2, '2030-03-04', 2)};
			takes(0, 'EXECUTE one(NULL, 7)');
		}
		takes(2, 'SELECT sum(s) FROM t WHERE s < 4 AND id = 7');
		$cluster->sql("ALTER SERVER shard$_ OPTIONS (DROP async_capable)") for 1, 2;
	}
	in_both('RESET plan_cache_mode; RESET datestyle');
};

subtest 'what stays with postgres_fdw' => sub {
	takes('more', $_)
	  for "BEGIN ISOLATION LEVEL REPEATABLE READ; $row; COMMIT", "$row FOR SHARE",
	  'SELECT ctid FROM t WHERE s = 1 AND id = 7',
	  'SELECT count(*) FROM t WHERE id = 7',
	  q{SELECT note FROM t WHERE k = 'k1-8' UNION ALL } . $row,
	  'SELECT (SELECT k FROM t WHERE s = 1 AND t.id = local.id) FROM local',
	  'SELECT k FROM t WHERE s = (SELECT min(id) FROM local) AND id = 7';
};

subtest 'a limit that is drawn anew for each execution' => sub {
	in_both('CREATE TEMP SEQUENCE more; SET enable_material = off');
	takes(1, q{SELECT setval('more', 1);
		SELECT count(*) FROM local LEFT JOIN (SELECT id FROM t WHERE s = 2 AND id < 9 LIMIT nextval('more')) few ON true});
	in_both('RESET enable_material');
};

subtest 'large results' => sub {
	takes('more', 'BEGIN; DECLARE c CURSOR FOR SELECT id FROM t WHERE s = 1 ORDER BY id; MOVE 2998 c; FETCH 5 c; COMMIT');
	takes('more', 'SELECT id FROM t WHERE s = 1 AND id::text LIKE $$%999$$ LIMIT 2');

	in_both(q{SET work_mem = '64kB'});
	takes('more', q{SELECT md5(string_agg(t::text, '' ORDER BY id)) FROM t WHERE s = 2});
	takes(1, 'SELECT * FROM t WHERE s = 2 ORDER BY id LIMIT 3');
	in_both('RESET work_mem');
};

subtest 'in a transaction' => sub {
	my $set = sub { $cluster->sql("UPDATE t SET note = '$_[0]' WHERE s = 1 AND id = 7") };

	$session->sql('BEGIN; INSERT INTO t VALUES (2, 0); SELECT count(*) FROM t WHERE s = 2');
	is_deeply([ counted($row) ], [ 'x', 1 ], 'after a write to another shard');
	is($session->sql('SELECT id FROM t WHERE s = 2 AND id = 0'), 0, 'its own write is seen');

	$session->sql('SELECT count(*) FROM t WHERE id = 7');
	$set->('second');
	is($session->sql($row), 'second', 'a commit is seen although postgres_fdw has been there');
	$set->('third');
	is_deeply([ counted($row) ], [ 'third', 1 ], 'and the next in one round trip');
	is($session->sql("$row FOR SHARE"), 'third', 'postgres_fdw does not go back in time');
	$session->sql('ROLLBACK');
	$set->('x');
};

subtest 'one snapshot for a statement' => sub {
	$cluster->sql(<<"SQL");
		CREATE FUNCTION pause() RETURNS text LANGUAGE plpgsql
		AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
		CREATE FUNCTION again(text) RETURNS text STABLE LANGUAGE plpgsql AS 'BEGIN RETURN ($row); END';
SQL
	for my $sql (
		"SELECT concat(note, pause()) FROM t WHERE s = 1 AND id = 7 UNION ALL $row",
		'SELECT unnest(ARRAY[note, again(pause())]) FROM t WHERE s = 1 AND id = 7',
		q{SELECT unnest(ARRAY[note, again(pause())]) FROM t WHERE k = 'k1-7'})
	{
		$plain->sql('SELECT pg_advisory_lock(1)');
		ok($session->start_blocked($sql), 'waits');
		$plain->sql(q{UPDATE t SET note = 'new' WHERE s = 1 AND id = 7; SELECT pg_advisory_unlock_all()});
		is($session->finish, "x\nx", $sql);
		$plain->sql(q{UPDATE t SET note = 'x' WHERE s = 1 AND id = 7});
	}
};

subtest 'roles' => sub {
	$cluster->shard(1)->sql('REVOKE ALL ON t1 FROM app');
	is($session->ask($row), 'error 42501', 'the remote role has no more rights');

	$cluster->sql(<<"SQL");
		CREATE VIEW owners AS TABLE t;
		GRANT SELECT ON owners TO app;
		CREATE FUNCTION open(c refcursor, last int) RETURNS refcursor SECURITY DEFINER LANGUAGE plpgsql
		AS 'BEGIN OPEN c FOR SELECT id FROM t WHERE s = 1 AND id <= last ORDER BY id; RETURN c; END';
SQL
	is_deeply([ counted($row =~ s/ t / owners /r) ], [ 'x', 0 ], 'a view has its owner\'s mapping');
	is($session->ask("BEGIN; SELECT open('c', $_); FETCH c; COMMIT"), "c\n1", "a cursor over $_ rows keeps its role")
	  for 5, 500;
	$cluster->shard(1)->sql('GRANT ALL ON t1 TO app');
};

subtest 'changes on the shard' => sub {
	takes(1, $row);
	$cluster->shard(1)->sql('ALTER TABLE t1 ALTER note TYPE varchar(20)');
	is($session->ask("$row; $row"), "x\nx", 'a column has another type');
	$relays[0]->sever;
	is($session->ask($row), 'x', 'the connection is lost');
	takes(1, $row);

	my $at_noon = qq{$row AND day = '2030-01-08 12:00'};
	takes(1, $at_noon);
	$cluster->shard(1)->sql('ALTER TABLE t1 ALTER day TYPE timestamp');
	$cluster->sql('DROP VIEW owners; ALTER TABLE t ALTER day TYPE timestamp');
	is($session->ask("$at_noon; $at_noon"), '', 'a column that is only compared has another type');
	$cluster->shard(1)->sql('ALTER TABLE t1 ALTER day TYPE date');
	$cluster->sql('ALTER TABLE t ALTER day TYPE date');
};

subtest 'a shard key that a subquery gives' => sub {
	$cluster->sql('ALTER TABLE t DETACH PARTITION t3; ALTER TABLE t DETACH PARTITION t4');
	takes(1, 'SELECT k FROM t WHERE s = (SELECT min(id) FROM local) AND id = 7');
};

done_testing();
