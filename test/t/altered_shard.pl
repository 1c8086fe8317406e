# The worker may find out that a shard's table was altered while a statement is
# writing it.  The shard has recorded that statement's rows all the same.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
				CREATE INDEX by_n ON t USING global (n) WITH (direct_writes = accept)');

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

done_testing();
