# A shard guards its table against direct writes for a moment longer than the
# index that asked for it lives.  It must not refuse the coordinator meanwhile.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	indexes => 'CREATE INDEX by_k ON t USING global (k) WITH (mode = async);
				CREATE INDEX by_n ON t USING global (n) WITH (mode = async);
				CREATE INDEX guard ON t USING global (note)');
my $NOTES = 'SELECT srvname FROM global_index.leftover JOIN pg_foreign_server s ON s.oid = serverid';

$stage->wait_until("NOT EXISTS ($NOTES)");
my $worker = $stage->pause_worker;
$stage->wait_until(q{NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type ~ 'janitor')});
# The worker has to let go of the table, and then pauses again.
my $dropper = $stage->session;
$dropper->start_blocked('DROP INDEX guard');
$stage->sql("SELECT pg_cancel_backend($worker)");
is($dropper->finish, '', 'the index is dropped');

# This keeps both the worker and the janitor from lifting the guard of shard 1.
my $writer = $stage->session;
$writer->sql('BEGIN; TRUNCATE t1');
$stage->resume_worker;
$stage->wait_until("NOT EXISTS ($NOTES WHERE srvname <> 'shard1')");

is($stage->outcome("SELECT global_index.cleanup('shard1') + global_index.cleanup('shard1')"),
	0, 'cleanup() skips it too, and can be called again');
is($writer->ask("INSERT INTO t1 VALUES (1, 1, 'new', 1); COMMIT"), '', 'a write commits after a sweep that had to skip its shard');
$stage->wait_until("NOT EXISTS ($NOTES)");
is($stage->on(1)->ask('DELETE FROM t RETURNING k'), 'new', 'and a later sweep lifts the guard');

$stage->recovers_ok('the index is whole');
done_testing();
