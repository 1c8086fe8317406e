# verify() and reconcile() while pgbench writes, through the coordinator and
# straight on a shard: no false alarm, and every planted fault found and mended.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Session;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new;

# On a slow machine, verify() gives notice of busy rows that it has skipped.
my $session = GlobalIndex::Session->new($cluster->coordinator, 'SET client_min_messages = warning');
my $folder = PostgreSQL::Test::Utils::tempdir();
my @INDEXES = qw(by_k hashed later);

# Rows 10 to 99 are left alone, the coordinator's clients write those from 100
# on, and the shard's client those from 1000 on.
$cluster->make_t('mixed');
$session->sql(<<~'SQL');
	INSERT INTO t SELECT i % 3 + 1, i, 'k' || i, i FROM generate_series(10, 159) i;
	CREATE UNIQUE INDEX by_k ON t USING global (k) INCLUDE (n) WITH (direct_writes = accept);
	CREATE INDEX hashed ON t USING global (k) INCLUDE (n) WITH (direct_writes = accept, index_partitions = 3) WHERE live;
	CREATE INDEX later ON t USING global (k) INCLUDE (n) WITH (mode = 'async');
	CREATE SEQUENCE turns
	SQL

sub start_pgbench
{
	my ($node, $clients, $script) = @_;
	my $file = "$folder/" . $node->name;
	my $run = { output => '' };

	append_to_file($file, $script);
	$run->{process} = IPC::Run::start(
		[ qw(pgbench --no-vacuum --time=300 --max-tries=10), "--client=$clients", "--file=$file", $node->connstr('postgres') ],
		'>&', \$run->{output});
	return $run;
}

my @runs = (
	start_pgbench($cluster->coordinator, 3, <<~'SQL'),
		\set id 100 + 20 * :client_id + random(0, 19)
		\set s :id % 3 + 1
		\set dice random(1, 4)
		\if :dice = 1
			DELETE FROM t WHERE s = :s AND id = :id;
			INSERT INTO t VALUES (:s, :id, 'k' || :id, nextval('turns'));
		\elif :dice = 2
			BEGIN;
			UPDATE t SET n = -1, k = 'undone' || :id WHERE s = :s AND id = :id;
			ROLLBACK;
		\else
			UPDATE t SET k = :id || md5(random()::text), live = NOT live WHERE s = :s AND id = :id;
		\endif
		SQL
	start_pgbench($cluster->shard(2), 1, <<~'SQL'));
		\set id 1000 + random(0, 19)
		DELETE FROM t WHERE s = 2 AND id = :id + 1;
		INSERT INTO t VALUES (2, :id, md5(random()::text)) ON CONFLICT (s, id) DO UPDATE SET k = excluded.k;
		\sleep 5 ms
		SQL

END { $_->{process}->kill_kill for @runs }

sub turns
{
	return $session->sql('SELECT last_value FROM turns');
}

# Runs a statement on each of an index's entry tables, which it calls %1$s.
sub plant
{
	my ($index, $statement) = @_;
	my $tables = $session->sql("SELECT entry_table FROM global_index.index_partitions WHERE index_name = '$index'");

	return $session->sql(join ';', map { $statement =~ s/%1\$s/$_/gr } split /\n/, $tables);
}

sub faults
{
	my ($function, $index, $columns) = @_;
	return $session->sql("SELECT string_agg(concat_ws(' ', $columns), ', ' ORDER BY row_key -> 1, row_key -> 0)
						  FROM global_index.$function('$index')");
}

my $alarms = '';
my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
for (my $round = 0; ($round < 8 || turns() < 100) && time < $deadline; $round++)
{
	$alarms .= faults('verify', $_, "'$_', problem, row_key, expected, actual") for @INDEXES;
}
cmp_ok(turns(), '>=', 100, 'pgbench writes');
is($alarms, '', 'verify() reports nothing meanwhile');

for my $index (@INDEXES)
{
	my $expected = 'missing 12, missing 13, stale 15, stale 16, stale 17, misrouted 22, orphan 500, orphan 501';

	plant($index, <<~"SQL");
		DELETE FROM %1\$s WHERE row2 IN (12, 13);
		UPDATE %1\$s SET key1 = key1 || '?' WHERE row2 IN (15, 16);
		UPDATE %1\$s SET include1 = 0 WHERE row2 = 17;
		UPDATE %1\$s SET member = (SELECT id FROM global_index.member
			WHERE indexrelid = '$index'::regclass AND partition = 't3'::regclass) WHERE row2 = 22;
		INSERT INTO %1\$s SELECT 'ghost' || row2, 0, row1, row2 + 470, member, version FROM %1\$s WHERE row2 IN (30, 31)
		SQL
	is(faults('verify', $index, 'problem, row_key -> 1'), $expected, "verify() finds the drift of $index");
	is(faults('reconcile', $index, 'problem, row_key -> 1, nullif(repaired, true)'), $expected, 'reconcile() repairs it');
	is(faults('verify', $index, 'problem, row_key'), '', 'for good');
}

$cluster->shard(3)->sql("INSERT INTO t VALUES (3, 90000, 'k40')");
$cluster->wait_applied;
is(faults('verify', 'by_k', 'problem, row_key -> 1'), 'duplicate 40, duplicate 90000', 'verify() finds a duplicate');
$session->sql('DELETE FROM t WHERE s = 3 AND id = 90000');

# Here repairs and writers meet on the same rows.
for my $index ((@INDEXES) x 3)
{
	plant($index, 'DELETE FROM %1$s WHERE ctid = ANY (ARRAY(SELECT ctid FROM %1$s WHERE row2 >= 100 FOR UPDATE SKIP LOCKED))');
	faults('reconcile', $index, 'problem');
}
$session->sql('REINDEX INDEX CONCURRENTLY by_k');
is(faults('verify', 'by_k', 'problem, row_key'), '', 'a rebuild under writes leaves no fault');

for my $run (splice @runs)
{
	$run->{process}->pump_nb;
	$run->{process}->kill_kill;
	unlike($run->{output}, qr/error/i, 'no writer has failed');
}
$cluster->wait_applied;

# A row that was being written at the time may have been passed over.
is(faults('reconcile', $_, 'problem') =~ s/missing(, )?//gr, '', "no repair has left a wrong entry in $_") for @INDEXES;
is($cluster->faults, '', 'the indexes are whole');

done_testing();
