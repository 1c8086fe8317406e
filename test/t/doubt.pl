# Doubt about ranges while commits are under way, and what becomes of it when its
# memory runs out.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

# This makes the pool of doubts as small as it can be.
my $stage = GlobalIndex::Stage->new(
	conf => "global_index.max_members = 16\nenable_sort = off",
	indexes => q{INSERT INTO t SELECT 1 + i % 2 * 2, i, 'k' || i, i * 10 FROM generate_series(4, 300) i;
				 CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
				 CREATE INDEX by_n ON t USING global (n) WITH (direct_writes = accept);
				 ANALYZE t});

sub first_rows
{
	my ($columns, $count) = @_;
	return "SELECT string_agg(n::text, ' ') FROM (SELECT $columns FROM t WHERE n > 35 ORDER BY n LIMIT $count) s";
}

subtest 'a commit under way concerns the reads that come to its keys' => sub {
	my $writer = $stage->stop_at('after_shard_commit', "INSERT INTO t VALUES (2, 1001, 'ibis', 55)");

	is($stage->contacted('SELECT n FROM t WHERE n BETWEEN 40 AND 54'), '{}', 'not a range before it');
	is($stage->contacted(first_rows('n', 2)), '{}', 'nor the rows before it');
	is($stage->sql(first_rows($_, 3)), '40 50 55', "one more row has it: $_") for 'n', 't.*';
	$stage->release('after_shard_commit');
	is($writer->finish, '', 'the commit ends');
};

subtest 'a row leaves or enters the first rows while they are read' => sub {
	for my $block ('', 'BEGIN;')
	{
		my $reader = $stage->stop_at('route_after_reaching', $block . first_rows('n, live OR random() < 0', 3));

		$stage->sql('UPDATE t SET n = 45 WHERE id = 1001');
		$stage->release('route_after_reaching');
		is($reader->finish, '40 45 50', "it moves forward $block");

		$reader = $stage->stop_at('route_after_reaching', $block . first_rows('n, live OR random() < 0', 3));
		$stage->sql('UPDATE t SET n = 5000 WHERE id = 1001');
		$stage->release('route_after_reaching');
		is($reader->finish, '40 50 60', "it moves away $block");
		$stage->sql('UPDATE t SET n = 55 WHERE id = 1001');
	}
};

subtest 'more keys than a digest lists' => sub {
	my $reader = $stage->session;

	$reader->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$stage->sql("INSERT INTO t SELECT 2, i, md5(i::text), i FROM generate_series(10001, 26500) i");
	is($reader->sql("SELECT count(*) FROM generate_series(10001, 26500, 825) i,
					 LATERAL (SELECT FROM t WHERE k = md5(i::text) OFFSET 0) s"), 20, 'are all in doubt');

	my $fallbacks = "SELECT fallbacks FROM global_index.indexes WHERE index_name = 'by_k'";
	my $before = $stage->sql($fallbacks);
	$reader->sql(join '', map { "SELECT FROM t WHERE k = md5('$_');" } 1 .. 100);
	cmp_ok($stage->sql($fallbacks) - $before, '<', 5, 'and few others among them are');
	$reader->sql('COMMIT');
	$stage->wait_trimmed;
};

subtest 'old doubt makes room, and unresolved doubt stays' => sub {
	my $reader = $stage->session;

	$reader->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$stage->sql("INSERT INTO t VALUES (1, 1002, 'jay')");
	$stage->pause_worker;
	$stage->half_commit("INSERT INTO t VALUES (2, 1003, 'kiwi')");

	# Each of these takes some 20 kB.
	$stage->sql("INSERT INTO t SELECT 3, $_ * 100 + i, $_ || repeat(md5(i::text), 30) FROM generate_series(1, 20) i")
	  for 400 .. 440;
	is($stage->find('jay', $reader), 1002, 'a forgotten key is found');
	is($stage->find('kiwi'), 1003, 'and so is one whose commit failed');
	is($stage->contacted("SELECT * FROM t WHERE k = 'lark'"), '{}', 'which is still the only one in doubt');

	# One member's failures may take a quarter of the room.
	$stage->half_commit("INSERT INTO t SELECT 2, $_ * 100 + i, $_ || repeat(md5(i::text), 30) FROM generate_series(1, 20) i")
	  for 500 .. 507;
	is($stage->contacted("SELECT * FROM t WHERE k = 'lark'"), '{shard2}', 'failures without room concern every key');
	is($stage->sql("SELECT id FROM t WHERE k = '507' || repeat(md5('1'), 30)"), 50701, 'theirs too');
	$reader->sql('COMMIT');
	$stage->resume_worker;
	$stage->recovers_ok('until they are repaired');
};

done_testing();
