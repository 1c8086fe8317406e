# The commit protocol of synchronous indexes: applying, doubt, claims, and what
# readers may believe meanwhile.  Each race is stopped at its worst moment.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
				CREATE INDEX by_n ON t USING global (n, k) WITH (direct_writes = accept)');

subtest 'applying works on the latest entries, not the snapshot' => sub {
	my $old = $stage->session;

	$old->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$stage->sql("INSERT INTO t VALUES (2, 10, 'dog'), (2, 11, 'eel')");
	is($old->ask("SAVEPOINT p; INSERT INTO t VALUES (3, 12, 'eel')"),
		'error 23505', 'a claim meets an entry that is newer than the snapshot');
	$old->sql('ROLLBACK TO p; DELETE FROM t WHERE s = 2 AND id = 10; COMMIT');
	is($stage->entries('dog'), '', 'so does a removal');
};

subtest 'a removal waits for an uncommitted entry' => sub {
	my $inserter = $stage->stop_at('after_shard_commit', "INSERT INTO t VALUES (2, 20, 'fox')");
	my $deleter = $stage->session;

	ok($deleter->start_blocked('DELETE FROM t WHERE s = 2 AND id = 20'), 'it waits');
	$stage->release('after_shard_commit');
	is($inserter->finish . $deleter->finish, '', 'both commit');
	is($stage->entries('fox'), '', 'no entry is left');
};

subtest 'an addition writes an entry that is equal' => sub {
	my $version = "SELECT base_version FROM global_index.locate('by_k', 'gnu')";

	$stage->sql("INSERT INTO t VALUES (2, 30, 'gnu')");
	my $before = $stage->sql($version);

	# Repair has seen the entry and no row, and is about to remove the entry.
	$stage->hold('repair_read');
	$stage->on(2)->sql('DELETE FROM t WHERE id = 30');
	$stage->await('repair_read');
	$stage->sql("INSERT INTO t VALUES (2, 30, 'gnu')");
	cmp_ok($stage->sql($version), '>', $before, 'the entry is new');
	$stage->release('repair_read');
	$stage->wait_applied;
	is($stage->find('gnu'), 30, 'and repair leaves it alone');
};

subtest 'keys are in doubt before the first shard commits' => sub {
	$stage->sql("INSERT INTO t VALUES (2, 40, 'hen2'), (3, 41, 'hen3')");

	# Which shard commits first is postgres_fdw's choice, so hold each in turn.
	my $halfway = 0;
	for my $slow (2, 3)
	{
		my $fast = 5 - $slow;
		my $old = $stage->on($fast)->sql('SELECT k FROM t WHERE id IN (40, 41)');
		my $writer = $stage->stop_at("shard$slow",
			"UPDATE t SET k = k || '+', note = 'linger' WHERE id IN (40, 41)");

		if ($stage->on($fast)->sql('SELECT k FROM t WHERE id IN (40, 41)') ne $old)
		{
			$halfway++;
			is($stage->find("$old+"), 38 + $fast, 'the added key is found');
			is($stage->find($old), '', 'the removed key is not');
		}
		$stage->release("shard$slow");
		is($writer->finish, '', 'the commit ends');
	}
	is($halfway, 1, 'one shard committed while the other was held');
};

subtest 'doubt is about keys, not partitions' => sub {
	$stage->wait_applied;
	my $writer = $stage->stop_at('after_shard_commit', "INSERT INTO t VALUES (2, 50, 'ibis', 50)");

	is($stage->contacted("SELECT * FROM t WHERE k = 'ibis'"), '{shard2}', 'the key asks its shard');
	is($stage->contacted("SELECT * FROM t WHERE k = 'jay'"), '{}', 'another key asks none');
	is($stage->sql('SELECT id FROM t WHERE n = 50'), 50, 'a leading column finds the doubt');
	is($stage->contacted('SELECT * FROM t WHERE n = 51'), '{}', 'another value of it does not');
	is($stage->sql('SELECT id FROM t WHERE n BETWEEN 49 AND 51'), 50, 'a range finds it');
	$stage->release('after_shard_commit');
	is($writer->finish, '', 'the commit ends');
	is($stage->contacted("SELECT id FROM t WHERE k = 'ibis'"), '{}', 'and so does the doubt');
};

subtest 'a large commit that fails' => sub {
	$stage->pause_worker;
	$stage->half_commit("INSERT INTO t SELECT 2, i, 'many' || i FROM generate_series(10001, 13000) i");
	is($stage->find("many$_"), $_, "row $_ is found") for 10001, 11500, 13000;
	is($stage->outcome("INSERT INTO t VALUES (3, 60, 'many13000')"), 'error 23505', 'and keeps its key');
	$stage->resume_worker;
	$stage->recovers_ok('the worker repairs them all');
	$stage->sql('DELETE FROM t WHERE id > 10000');
};

subtest 'a commit that fails half way' => sub {
	$stage->sql("INSERT INTO t VALUES (2, 70, 'kiwi'), (2, 71, 'lark')");
	$stage->pause_worker;
	$stage->half_commit("BEGIN; UPDATE t SET k = 'mole' WHERE k = 'kiwi'; DELETE FROM t WHERE k = 'lark';
						 INSERT INTO t VALUES (3, 72, 'newt'); COMMIT");
	is(join(',', map { $stage->entries($_) } qw(kiwi lark mole newt)), '70,71,,', 'the entries are behind');
	is(join(',', map { $stage->find($_) } qw(kiwi lark mole newt)), ',,70,72', 'reads are not');
	is($stage->sql("UPDATE t SET n = 7 WHERE k = 'newt' RETURNING id"), 72, 'nor are updates');
	is($stage->outcome("INSERT INTO t VALUES (1, 73, 'mole')"), 'error 23505', 'a new key is taken');
	is($stage->outcome("INSERT INTO t VALUES (1, 74, 'lark')"), '', 'an old key is free');

	# Whichever shard commits first, one of these two leaves a row behind.
	is($stage->outcome($_), 'error P0001', 'a shard refuses its commit')
	  for "INSERT INTO t VALUES (2, 75, 'orca', 0, 'refuse'), (3, 76, 'puma', 0, '')",
	  "INSERT INTO t VALUES (2, 77, 'quail', 0, ''), (3, 78, 'rook', 0, 'refuse')";
	like(join(',', map { $stage->find($_) } qw(orca puma quail rook)),
		qr/^(,76,,|,,77,)$/, 'the row that did commit is found');
	$stage->resume_worker;
	$stage->recovers_ok('the worker repairs the rest');
};

subtest 'an error at each step of a write' => sub {
	for my $point (qw(before_take after_take before_claim_check before_doubt after_doubt))
	{
		is($stage->session("$point:error")->ask("INSERT INTO t VALUES (2, 80, 'seal')"),
			'error P0001', "fails at $point");
		is($stage->find('seal') . $stage->entries('seal'), '', 'and leaves nothing');
	}
	$stage->recovers_ok('no doubt remains');
};

subtest 'doubt stays until the shard transaction has ended' => sub {
	$stage->orphan(2, "INSERT INTO t VALUES (2, 90, 'toad', 90, 'linger')");
	$stage->worker_rounds(2);
	is($stage->contacted("SELECT id FROM t WHERE k = 'toad'"), '{shard2}', 'however often the worker polls');
	$stage->pause_worker;
	$stage->let_go(2);
	is($stage->find('toad'), 90, 'the late commit is found before its repair');
	$stage->resume_worker;
	$stage->recovers_ok('and then repaired');
	is($stage->contacted("SELECT id FROM t WHERE k = 'toad'"), '{}', 'which ends the doubt');
};

subtest 'doubt stays until the row is repaired' => sub {
	my $locker = GlobalIndex::Session->new($stage->shard(2));

	$stage->pause_worker;
	$stage->half_commit("INSERT INTO t VALUES (2, 95, 'tuna')");
	$locker->sql('BEGIN; SELECT FROM t WHERE id = 95 FOR UPDATE');
	$stage->resume_worker;
	$stage->worker_rounds(2);
	is($stage->entries('tuna'), '', 'a locked row cannot be repaired');
	is($stage->find('tuna'), 95, 'and is still found');
	$locker->sql('COMMIT');
	$stage->recovers_ok('until it can');
};

subtest 'doubt is kept for each transaction' => sub {
	$stage->pause_worker;
	my $first = $stage->stop_at('after_shard_commit', "INSERT INTO t VALUES (2, 100, NULL, 100)",
		'after_shard_commit:error');
	$stage->sql('INSERT INTO t VALUES (2, 101, NULL, 100)');
	is($stage->sql('SELECT count(*) FROM t WHERE n = 100'), 2, "one commit does not end another's doubt");
	$stage->release('after_shard_commit');
	is($first->finish, 'error P0001', 'the other fails');
	$stage->sql('INSERT INTO t VALUES (2, 102, NULL, 100)');
	is($stage->sql('SELECT count(*) FROM t WHERE n = 100'), 3, 'nor that of a failed one');
	$stage->resume_worker;
};

subtest 'a claim checks trust after it has the entry' => sub {
	$stage->pause_worker;
	$stage->hold('before_doubt');
	my $first = $stage->session('before_doubt:wait', 'after_shard_commit:error')
	  ->start("INSERT INTO t VALUES (2, 110, 'vole')");
	$stage->await('before_doubt');
	my $second = $stage->session;

	# Its snapshot of shard 2 will never show the first one's row.
	$second->sql('BEGIN; DECLARE c CURSOR FOR TABLE t2; MOVE c');
	ok($second->start_blocked("INSERT INTO t VALUES (3, 111, 'vole')"), 'it waits while nothing is in doubt');
	$stage->release('before_doubt');
	is($first->finish, 'error P0001', 'the first writer commits on its shard only');
	is($second->finish, 'error 23505', 'the claim finds that row');
	$stage->resume_worker;
};

subtest 'a claim waits for the shard transaction of a failed commit' => sub {
	for ([ 120, 'wasp', 'linger', 'error 23505' ], [ 122, 'yak', 'linger, refuse', '' ])
	{
		my ($id, $key, $note, $expected) = @$_;

		$stage->orphan(2, "INSERT INTO t VALUES (2, $id, '$key', 0, '$note')");
		ok( $stage->session->ask_until(
				"SET global_index.remote_timeout = '300ms'; INSERT INTO t VALUES (3, $id + 1, '$key')", 'error 55P03'),
			'it can only give up meanwhile');
		is($stage->outcome("INSERT INTO t VALUES (3, $id + 5, 'not $key')"), '', 'the claim of another key can');

		my $claimer = $stage->stop_at('before_claim_check', "INSERT INTO t VALUES (3, $id + 1, '$key')");
		$stage->release('before_claim_check');
		$stage->let_go(2);
		is($claimer->finish, $expected, "the outcome decides: $note");
	}
	$stage->recovers_ok('there is no duplicate');
};

subtest "a claim that meets another row's entry" => sub {
	my $claimer = $stage->session;

	$stage->sql("INSERT INTO t VALUES (2, 130, 'zebu'), (2, 131, 'asp'), (2, 132, 'boa')");
	$stage->pause_worker;
	$claimer->sql('BEGIN; DECLARE c CURSOR FOR TABLE t2; MOVE c');
	$stage->on(2)->sql("UPDATE t SET k = k || ' no more' WHERE id IN (130, 131, 132)");
	is($claimer->ask("INSERT INTO t VALUES (3, 133, 'zebu'); COMMIT"), '', 'asks its shard with a fresh snapshot');

	# The row gets a new entry while the claim is about to remove its old one.
	$claimer = $stage->stop_at('claim_met_entry', "INSERT INTO t VALUES (3, 134, 'asp')");
	my $owner = $stage->session;
	ok($owner->start_blocked("UPDATE t SET k = 'adder' WHERE s = 2 AND id = 131"), 'has locked the entry');
	$stage->release('claim_met_entry');
	is($claimer->finish . $owner->finish, '', 'both commit');
	is($stage->entries('asp') . ',' . $stage->entries('adder'), '134,131', 'and both have their entries');

	# No fresh snapshot shows these rows as they are.
	is($claimer->ask("BEGIN; UPDATE t SET k = 'boa' WHERE s = 2 AND id = 132; INSERT INTO t VALUES (3, 135, 'boa')"),
		'error 23505', 'believes its own record that a row has the key');
	is($claimer->ask("ROLLBACK; BEGIN; DELETE FROM t WHERE s = 2 AND id = 132;
					  INSERT INTO t VALUES (3, 135, 'boa no more'); COMMIT"),
		'', 'and that it has not');
	$stage->resume_worker;
	$stage->recovers_ok('there is no duplicate');
};

subtest 'a claim removes no more than the entry that it met' => sub {
	$stage->sql("CREATE UNIQUE INDEX spread ON t USING global (note) WITH (index_partitions = 16)
				 WHERE note ~ 'key'; INSERT INTO t VALUES (2, 136, NULL, 0, 'old key')");
	$stage->pause_worker;
	$stage->half_commit('DELETE FROM t WHERE s = 2 AND id = 136');
	$stage->sql("INSERT INTO t VALUES (2, 136, NULL, 0, 'new key')");
	is($stage->sql("SELECT count(DISTINCT index_partition) FROM unnest('{old key,new key}'::text[]) note,
					global_index.locate('spread', note)"),
		2, 'a row has entries in two index partitions');
	is($stage->sql("INSERT INTO t VALUES (3, 137, NULL, 0, 'old key') ON CONFLICT DO NOTHING RETURNING id"),
		137, 'its old key is free');
	is($stage->outcome("INSERT INTO t VALUES (3, 138, NULL, 0, 'new key')"), 'error 23505', 'its new key is not');
	$stage->resume_worker;
	$stage->sql('DROP INDEX spread');
};

subtest 'a claim that asks a partition believes its own records' => sub {
	$stage->pause_worker;
	$stage->half_commit("INSERT INTO t VALUES (2, 140, 'cod')");
	is($stage->outcome("BEGIN; DELETE FROM t WHERE k = 'cod'; INSERT INTO t VALUES (3, 141, 'cod'); COMMIT"),
		'', 'the row that a fresh snapshot shows is deleted');
	$stage->resume_worker;
	$stage->recovers_ok('the key has moved');
};

subtest 'a reader distrusts what was in doubt since its snapshot' => sub {
	my $reader = $stage->session;

	$stage->sql("INSERT INTO t VALUES (2, 150, 'doe')");
	$reader->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$stage->sql("UPDATE t SET k = 'elk' WHERE k = 'doe'");
	$stage->wait_applied;
	is($stage->find('elk', $reader) . ',' . $stage->find('doe', $reader),
		'150,', 'when the entries are older than its snapshot of the shard');

	$reader->sql('COMMIT; BEGIN; DECLARE c CURSOR FOR TABLE t2; MOVE c');
	$stage->sql("UPDATE t SET k = 'fly' WHERE k = 'elk'");
	$stage->wait_applied;
	is($stage->find('elk', $reader) . ',' . $stage->find('fly', $reader), '150,', 'and when they are newer');

	$reader->sql('COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$stage->half_commit("UPDATE t SET k = 'gar' WHERE k = 'fly'");
	$stage->wait_applied;
	is($stage->find('gar', $reader) . ',' . $stage->find('fly', $reader),
		'150,', 'and when the repair is too new for it to see');
	$reader->sql('COMMIT');

	my $exporter = $stage->session;
	my $snapshot = $exporter->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_export_snapshot()');
	$stage->sql("UPDATE t SET k = 'hog' WHERE k = 'gar'");
	$reader->sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '$snapshot'");
	is($stage->find('hog', $reader), 150, 'and when its snapshot is older than its transaction');
};

subtest 'a row that changes during a read is returned once, in order' => sub {
	$stage->sql("INSERT INTO t VALUES (2, 160, 'imp', 161), (3, 161, 'jackal', 162), (2, 162, 'koi', 163)");
	$stage->wait_applied;
	for my $block ('', 'BEGIN;')
	{
		my $reader = $stage->stop_at('route_after_judging',
			"$block SELECT n, id, live FROM t WHERE n IN (161, 162, 163, 164) ORDER BY n");

		$stage->sql('UPDATE t SET n = 325 - n WHERE s = 2 AND id = 160');
		$stage->release('route_after_judging');
		like($reader->finish,
			qr/^(161\|160\|t\n162\|161\|t\n163\|162\|t|162\|161\|t\n163\|162\|t\n164\|160\|t)$/,
			$block ? 'in a transaction block' : 'by a statement on its own');

		# The shard has the key at every moment, but not on the row of its entry.
		$reader = $stage->stop_at('route_after_judging', "$block SELECT count(live) FROM t WHERE k = 'imp'");
		$stage->sql("UPDATE t SET k = CASE k WHEN 'imp' THEN 'koi' ELSE 'imp' END
					 WHERE s = 2 AND id IN (160, 162)");
		$stage->release('route_after_judging');
		is($reader->finish, 1, 'and a key that moves to another row is not lost');
	}
};

subtest 'test points are for superusers' => sub {
	is($stage->session->ask("CREATE ROLE alice; SET ROLE alice; SET global_index.test_points = ''"),
		'error 42501', 'nobody else sets them');
};

$stage->recovers_ok('the indexes are whole in the end');
done_testing();
