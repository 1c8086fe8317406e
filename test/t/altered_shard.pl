# A shard's table is altered while the coordinator is at work on it.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
				CREATE INDEX by_n ON t USING global (n) WITH (direct_writes = accept)');

# The worker finds out while a statement is writing the table.  The shard has
# recorded that statement's rows all the same.
$stage->pause_worker;
$stage->on(2)->sql('ALTER TABLE t ALTER n TYPE bigint');

# The statement stops between its two rows.
$stage->hold('second_row');
my $writer = $stage->session->start(<<~'SQL');
	INSERT INTO t SELECT s, 10, 'new' || s FROM generate_series(2, 3) s
	WHERE CASE s WHEN 2 THEN true ELSE pg_advisory_xact_lock_shared(hashtext('second_row')) IS NOT NULL END
	SQL
$stage->await('second_row');
$stage->resume_worker;
$stage->wait_until($stage->status('t2', 'state') . " = 'building'");
$stage->release('second_row');

is($writer->finish, '', 'the statement succeeds');
is($stage->outcome("INSERT INTO t VALUES (1, 10, 'new2')"), 'error 23505', 'its key is taken');
$stage->recovers_ok('the indexes are whole');

# An installation that has waited for ALTER TABLE has read the old columns, so
# its capture is outdated from the start.
my $migration = GlobalIndex::Session->new($stage->shard(2));
my $is_awaited = "SELECT EXISTS (SELECT FROM pg_locks
				  WHERE relation = 't'::regclass AND mode = 'ShareRowExclusiveLock' AND NOT granted)";

$migration->sql('BEGIN; ALTER TABLE t ALTER n TYPE integer');
my $build = $stage->session->start(
	"SET lock_timeout = '10min'; CREATE INDEX by_note ON t USING global (note) WITH (direct_writes = accept)");
$stage->wait_until($is_awaited, 2);
$migration->sql('COMMIT');
is($build->finish, '', 'CREATE INDEX succeeds behind ALTER TABLE');
$stage->on(2)->sql("UPDATE t SET note = 'direct' WHERE id = 2");
$stage->recovers_ok('the new index follows the shard');
is($stage->sql("SELECT id FROM t WHERE note = 'direct'"), 2, 'and finds a later write');

# A janitor queues only briefly, so on a slow machine it may have given up.
$stage->pause_worker;
$migration->sql('ALTER TABLE t ALTER n TYPE bigint; BEGIN; ALTER TABLE t ALTER n TYPE integer');
$stage->resume_worker;
$stage->wait_until("(SELECT ask_shard('shard2', \$\$$is_awaited\$\$))::boolean
					OR " . $stage->status('t2', 'last_error') . " ~ 'the rebuild waits'");
$migration->sql('COMMIT');
$stage->recovers_ok('a rebuild behind a second ALTER TABLE ends');

# A column is replaced just after an installation has found the capture intact.
my $schema = $stage->sql("SELECT capture_schema('shard2', 't')");

$migration->sql(<<~"SQL");
	BEGIN;
	ALTER TABLE t ADD successor integer DEFAULT 77;
	ALTER FUNCTION $schema.signature RENAME TO digest;
	CREATE FUNCTION $schema.signature(wanted integer[]) RETURNS text LANGUAGE plpgsql AS \$\$
	DECLARE
		result text := $schema.digest(wanted);
	BEGIN
		PERFORM pg_advisory_xact_lock_shared(hashtext('shard2')) WHERE current_query() ~ 'global_index_shard.request';
		RETURN result;
	END \$\$;
	COMMIT
	SQL
$stage->hold('shard2');
$build->start('CREATE INDEX by_live ON t USING global (live) WITH (direct_writes = accept)');
$stage->await('shard2');
$migration->sql('ALTER TABLE t DROP n; ALTER TABLE t RENAME successor TO n');
$stage->release('shard2');
is($build->finish, '', 'CREATE INDEX succeeds while a column is replaced');
$stage->recovers_ok('the index on that column is rebuilt');
is($stage->sql('SELECT id FROM t WHERE n = 77 ORDER BY id'), "2\n10", 'and has the new values');

done_testing();
