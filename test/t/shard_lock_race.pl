# In READ COMMITTED, a row lock that has waited on a shard gets the newest
# version of the row, as long as the transaction holds nothing there.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Session;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 0);

$cluster->sql("SELECT add_shard('shard2'), add_shard('shard3')");
$cluster->make_t('mixed');
$cluster->sql('CREATE UNIQUE INDEX g ON t USING global (k); CALL wait_ready()');
my ($holder, $waiter) = map { GlobalIndex::Session->new($cluster->coordinator) } 1, 2;
my $LOCK = "SELECT n FROM t WHERE k = 'bee' LIMIT 1 FOR UPDATE";

# What a query gives that has had to wait for an update of the row "bee"
sub after_update
{
	my ($assignment, $beginning, $query) = @_;

	$holder->sql("UPDATE t SET k = 'bee', n = 20 WHERE id = 2");
	$waiter->sql($beginning);
	$holder->sql("BEGIN; UPDATE t SET $assignment WHERE id = 2");
	$waiter->start($query);
	$cluster->wait_until('EXISTS (SELECT FROM pg_locks WHERE NOT granted)');
	$holder->sql('COMMIT');
	my $answer = $waiter->finish;
	$waiter->sql('ROLLBACK');
	return $answer;
}

is(after_update('n = 21', "BEGIN; SELECT FROM t WHERE n > 0; SAVEPOINT p", $LOCK), 21, 'the new version is locked');
is(after_update('n = 5', 'BEGIN', "SELECT n FROM t WHERE k IN ('ant', 'bee') ORDER BY n FOR SHARE"),
	"5\n10", 'also beside a local row');
is(after_update("k = 'owl'", 'BEGIN', $LOCK), '', 'and it is checked again');
is(after_update('n = 21', "BEGIN; INSERT INTO t VALUES (2, 4, 'dog')", $LOCK),
	'error 40001', 'a write on the shard keeps the snapshot');
is(after_update('n = 21', "BEGIN; DECLARE c CURSOR FOR TABLE t2; FETCH c", $LOCK),
	'error 40001', 'and so does a cursor');
is(after_update('n = 21', 'BEGIN ISOLATION LEVEL REPEATABLE READ', $LOCK), 'error 40001', 'or the isolation level');

$holder->sql("BEGIN; $LOCK");
$waiter->sql("BEGIN; SET LOCAL lock_timeout = '10ms'; SAVEPOINT p");
is(join(', ', map { $waiter->ask("$LOCK;\nROLLBACK TO p") } 1, 2),
	'error 55P03, error 55P03', 'lock_timeout holds on the shard after a rollback there');
$_->sql('ROLLBACK') for $holder, $waiter;

# COPY has sent a row to the shard by the time that its trigger takes the lock.
$cluster->sql(<<"SQL");
	CREATE FUNCTION lock_bee() RETURNS trigger LANGUAGE plpgsql AS
		\$\$ DECLARE ignored int; BEGIN $LOCK INTO ignored; RETURN NEW; END \$\$;
	CREATE TRIGGER lock_bee BEFORE INSERT ON t2 FOR EACH ROW WHEN (NEW.id = 6) EXECUTE FUNCTION lock_bee()
SQL
is(after_update('n = 21', 'BEGIN', "COPY t (s, id) FROM stdin;\n2\t5\n2\t6\n\\.\nSELECT id FROM t WHERE id > 4"),
	'error 40001', 'and the rows of a COPY that is under way');

done_testing();
