# Index servers under concurrency and failure: claims, cancellation, splits,
# and a server that dies, freezes or comes back with less than it had.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use PostgreSQL::Test::Utils;
use Test::More;

my $stage = GlobalIndex::Stage->new(indexes => 'CREATE INDEX by_k ON t USING global (k) WITH (direct_writes = accept)');
my $ix = $stage->use_index_server;
my $on_ix = GlobalIndex::Session->new($ix);
my ($one, $two) = map { $stage->session } 1, 2;

sub waits_on_server
{
	my ($session, $sql) = @_;
	$session->start($sql);
	$on_ix->ask('');
	return $on_ix->wait_until('EXISTS (SELECT FROM pg_locks WHERE NOT granted)');
}

sub epoch
{
	return $stage->sql(q{SELECT min(owner_epoch) FROM global_index.watermarks WHERE index_name = 'by_k'});
}

sub ids_of
{
	my ($key) = @_;
	return $stage->sql("SELECT string_agg(id::text, ',' ORDER BY id) FROM t WHERE k = '$key'");
}

sub is_repaired
{
	my ($epoch, $name) = @_;
	$stage->wait_until(
		"(SELECT bool_and(owner_epoch > $epoch AND state = 'ready') FROM global_index.watermarks)");
	is($stage->faults, '', "$name: the index is repaired unaided");
	is($stage->contacted(q{SELECT * FROM t WHERE k = 'bee'}), '{ix,shard2}', "$name: reads are routed again");
	return;
}

# Two claims on one key
$one->sql(q{BEGIN; INSERT INTO t VALUES (1, 10, 'dog')});
waits_on_server($two, q{INSERT INTO t VALUES (2, 11, 'dog')});
$one->sql('COMMIT');
is($two->finish, 'error 23505', 'the second claim waits, and loses to a commit');

$one->sql(q{BEGIN; DELETE FROM t WHERE k = 'dog'});
waits_on_server($two, q{INSERT INTO t VALUES (2, 11, 'dog')});
$one->sql('COMMIT');
is($two->finish, '', 'a claim waits for a removal, and wins');

# A wait ends by timeout or cancellation, and a savepoint keeps what came before
$one->sql(q{BEGIN; INSERT INTO t VALUES (1, 12, 'eel')});
my $pid = $two->sql('SELECT pg_backend_pid()');
$two->sql(q{BEGIN; INSERT INTO t VALUES (2, 13, 'fox'); SAVEPOINT p});
is($two->ask(q{SET LOCAL global_index.claim_timeout = '50ms'; INSERT INTO t VALUES (2, 14, 'eel')}),
	'error 55P03', 'claim_timeout holds on an index server');
waits_on_server($two, q{ROLLBACK TO p; INSERT INTO t VALUES (2, 14, 'eel')});
$ix->freeze;
$stage->sql("SELECT pg_cancel_backend($pid)");
$two->is_done(0.6);
$ix->thaw;
is($two->finish, 'error 57014', 'the wait can be cancelled, though the server is slow to hear of it');
is($two->ask('ROLLBACK TO p; COMMIT'), '', 'and the transaction goes on from its savepoint');

$two->sql(q{SET global_index.claim_timeout = '50ms'; SET statement_timeout = '30s'});
$two->sql(q{BEGIN; INSERT INTO t VALUES (2, 14, 'elk'); ROLLBACK});
is($two->ask(q{INSERT INTO t VALUES (2, 14, 'eel')}), 'error 55P03', 'a rollback does not undo claim_timeout');
$two->sql(q{SET global_index.claim_timeout = '1500ms'; SET global_index.remote_timeout = '1s'});
ok($two->ask_until(q{INSERT INTO t VALUES (2, 14, 'eel')}, 'error 55P03'), 'a server that waits is not taken for frozen');
$two->sql('RESET ALL');
$one->sql('ROLLBACK');
is($stage->entries('fox') . '/' . $stage->entries('eel'), '13/', 'with the entries from before it');

# A writer finds the entry of a commit that has reached only the shard
my $writer = $stage->stop_at('before_index_commit', q{INSERT INTO t VALUES (3, 15, 'gnu')});
is(ids_of('gnu'), '15', 'a row is found before its entry is committed');
waits_on_server($two, 'DELETE FROM t WHERE s = 3 AND id = 15');
$stage->release('before_index_commit');
is($writer->finish . $two->finish . $stage->entries('gnu'), '', 'a removal waits for an uncommitted entry');

for my $point (qw(before_index_commit after_index_commit))
{
	is($stage->session("$point:error")->ask("UPDATE t SET k = '$point' WHERE id = 3"),
		'error P0001', "a commit fails at $point");
	is(ids_of($point), '3', 'its row is found');
	is($stage->outcome("INSERT INTO t VALUES (1, 16, '$point')"), 'error 23505', 'and keeps its key');
}

# Of two entries with one key, the later holds the key once the earlier is gone
for my $number (1, 2)
{
	$stage->on($number)->sql("INSERT INTO t VALUES ($number, 40 + $number, 'owl')");
	$stage->wait_applied;
}
$stage->sql('DELETE FROM t WHERE s = 1 AND id = 41');
is($stage->outcome(q{INSERT INTO t VALUES (3, 43, 'owl')}), 'error 23505', 'a former duplicate keeps its key');

# An entry is committed on its server before its new member is on the coordinator
$writer = $stage->stop_at('after_index_commit',
	q{BEGIN; TRUNCATE t3; INSERT INTO t VALUES (3, 3, 'newt'); COMMIT});
$two->start_blocked(q{INSERT INTO t VALUES (2, 31, 'newt')});
$stage->release('after_index_commit');
is($writer->finish . $two->finish, 'error 23505', 'a key in a partition that was just emptied is taken');

# The copy that is restored below must not bring back entries of the old member
my $is_swept = '(SELECT count(*) = 3 FROM global_index.member)';
$stage->wait_until($is_swept);

# A dead server costs reads their speed, and fails writes that need it
my $epoch = epoch();
$ix->stop;
is(ids_of('bee'), '2', 'with the server down, reads ask the shards');
like($stage->outcome(q{INSERT INTO t VALUES (1, 21, 'jay')}), qr/^error 08/, 'a write fails');
is(ids_of('jay'), '', 'and changes nothing');
is($stage->outcome(q{UPDATE t SET note = 'z' WHERE k = 'bee'}), '', 'a write of another column goes on');
is($stage->sql('SELECT size_bytes IS NULL FROM global_index.index_partitions'), 't', 'the view works');
$ix->backup_fs_cold('old');
$ix->start;
ok($stage->session->ask_until(q{INSERT INTO t VALUES (1, 21, 'jay')}, ''), 'writes resume after a clean restart');
is(epoch(), $epoch, 'which needs no repair');

# The copy is sound in itself, and was shut down cleanly, but lacks 'jay'
$ix->stop;
system_or_bail('rm', '-r', $ix->data_dir);
system_or_bail('cp', '-a', $ix->backup_dir . '/old', $ix->data_dir);
chmod 0700, $ix->data_dir;
$ix->start;
is(ids_of('jay'), '21', 'a server restored from a copy is not believed');
ok($stage->session->ask_until(q{INSERT INTO t VALUES (2, 22, 'jay')}, 'error 23505'), 'nor by a claim');
is_repaired($epoch, 'restored copy');

# A crash takes commits with it
$epoch = epoch();
$on_ix->ask('');
$on_ix->sql(q{ALTER SYSTEM SET synchronous_commit = off; ALTER SYSTEM SET wal_writer_delay = '10s'});
$ix->reload;
$stage->session->sql(q{INSERT INTO t VALUES (1, 23, 'kiwi')});
$ix->crash;
$ix->start;
is(ids_of('kiwi'), '23', 'a server that crashed is not believed');
is_repaired($epoch, 'crash');

# But not those that no repair would make again
my $stored = sub {
	my $table = $stage->sql('SELECT entry_table FROM global_index.index_partitions');
	return $ix->outcome("SELECT count(*) FROM $table");
};
$epoch = epoch();
$stage->sql('TRUNCATE t3');
$stage->wait_until($is_swept);
$ix->crash;
$ix->start;
is_repaired($epoch, 'crash after a sweep');
is($stored->(), $stage->sql('SELECT count(*) FROM t'), 'entries that were swept stay gone');

$stage->sql(q{DROP INDEX by_k; CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept, servers = 'ix')});
$epoch = epoch();
$ix->crash;
$ix->start;
ok($stage->session->ask_until(q{INSERT INTO t VALUES (3, 25, 'mole')}, ''), 'a new index keeps its tables');
is_repaired($epoch, 'crash after a build');

$stage->wait_until('NOT EXISTS (TABLE global_index.leftover)');
$epoch = epoch();
$ix->sql("DROP SCHEMA $_ CASCADE")
  for split /\n/, $ix->sql(q{SELECT nspname FROM pg_namespace WHERE nspname ~ '^global_index'});
is(ids_of('bee'), '2', 'a server without its tables is not believed');
is_repaired($epoch, 'dropped tables');

# A frozen server costs a timeout, and then not even that
my %connected = map { $_ => $stage->session } '0', '200ms';
$connected{$_}->sql("SET global_index.claim_timeout = '$_'; SELECT FROM t WHERE k = 'bee'") for keys %connected;
$stage->sql(q{ALTER SYSTEM SET global_index.remote_timeout = '500ms'; SELECT pg_reload_conf()});
$_->wait_until(q{current_setting('global_index.remote_timeout') = '500ms'}) for values %connected;
$ix->freeze;
is($connected{$_}->ask(q{INSERT INTO t VALUES (1, 24, 'lark')}),
	'error 08006', "a connected writer gives up, with a claim_timeout of $_")
  for sort keys %connected;
ok($stage->session->ask_until(q{SELECT id FROM t WHERE k = 'bee'}, '2'), 'reads outlast a frozen server');
like($stage->session->ask(q{INSERT INTO t VALUES (1, 24, 'lark')}), qr/^error 08/, 'writes fail');
$one->sql('SET global_index.remote_timeout = 0; SET statement_timeout = 1000');
ok($one->wait_until(q{SELECT id = 2 FROM t WHERE k = 'bee'}), 'once that is known, reads do not wait for it');
$ix->thaw;
$stage->sql('ALTER SYSTEM RESET global_index.remote_timeout; SELECT pg_reload_conf()');
$one->sql('RESET ALL');
ok($stage->session->ask_until(q{INSERT INTO t VALUES (1, 24, 'lark')}, ''), 'writes resume when it thaws');

# Splits, with the entries in either place
$stage->sql(q{DROP INDEX by_k; INSERT INTO t SELECT 1 + i % 3, 100 + i, 'k' || i, 7 FROM generate_series(1, 60) i});
my $count = 'SELECT count(*), count(DISTINCT id) FROM t WHERE n = 7';
for my $servers ('', q{, servers = 'ix, shard1'})
{
	my $where = $servers ? 'on servers' : 'here';
	$stage->sql("CREATE INDEX by_k ON t USING global (n) WITH (direct_writes = accept, index_partitions = 4 $servers); CALL wait_applied()");

	my $old = $stage->session;
	$old->sql("BEGIN ISOLATION LEVEL REPEATABLE READ; $count");
	$one->sql(q{BEGIN; SELECT global_index.split_key('by_k', '[7]', 4)});
	is($stage->sql($count), '60|60', "$where: reads go on during a split");
	is($stage->outcome('UPDATE t SET n = 10 + 20 - n WHERE id IN (1, 2)'), '', 'and writes of other keys');
	ok($two->start_blocked(q{INSERT INTO t VALUES (1, 200, 'new', 7)}), 'a writer of the key waits');
	$one->sql('COMMIT');
	is($two->finish . $stage->sql($count), '61|61', 'and then goes on');

	ok($two->sql('BEGIN; DELETE FROM t WHERE id = 200') eq ''
		  && $one->start_blocked(q{SELECT global_index.split_key('by_k', '[7]', 2)}),
		'a split waits for a writer of its key');
	$two->sql('COMMIT');
	$one->finish;
	is($old->sql($count), '60|60', 'an old snapshot finds the entries');
	is( $old->ask("DELETE FROM t WHERE n = 7; $count; ROLLBACK"),
		$servers ? '0|0' : 'error 40001',
		'and cannot keep seeing one that it removes');
	is($stage->faults, '', 'no entry is misplaced');
	$stage->sql('DROP INDEX by_k') if !$servers;
}

# The servers have moved the entries, but the coordinator does not know
$epoch = epoch();
is($stage->session('after_index_commit:error')->ask(q{SELECT global_index.split_key('by_k', '[7]', 4)}),
	'error P0001', 'a split commits only on the servers');
is($stage->sql($count), '60|60', 'no entry is missed');
$stage->wait_until("(SELECT bool_and(owner_epoch > $epoch AND state = 'ready') FROM global_index.watermarks)");
is($stage->faults, '', 'and all are put back');

SKIP:
{
	skip 'this server was built without ICU', 2 if !$stage->has_icu;
	$stage->sql(<<~'SQL');
		DROP INDEX by_k;
		CREATE COLLATION ci (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		DELETE FROM t;
		INSERT INTO t VALUES (1, 1, 'ant'), (2, 2, 'bee'), (3, 3, 'cat');
		CREATE UNIQUE INDEX by_k ON t USING global (k COLLATE ci) WITH (direct_writes = accept, servers = 'ix');
		INSERT INTO t VALUES (1, 4, 'Bat')
		SQL
	is($stage->outcome(q{INSERT INTO t VALUES (1, 5, 'BEE')}),
		'error 23505', 'an index server compares keys by our collation');
	is($stage->sql(q{SELECT k FROM t WHERE k COLLATE ci < 'C' ORDER BY k COLLATE ci}),
		"ant\nBat\nbee", 'and orders them by it');
}

done_testing();
