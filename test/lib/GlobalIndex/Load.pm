# The clients of the crash test: processes that write and read table t for as
# long as they are told to, through any fault, and check each answer they get.
#
# Writers fight over a few hundred values of k, which is unique.  Each has rows
# of its own, so it knows what the indexes must say of them, and all of them
# change the keys of the shared rows.  The fixed rows never change.  Further
# clients transfer amounts between accounts, count with upserts, and race to
# give children to parents and to delete those parents.  Some of the
# answers come from the coordinator's standby.
package GlobalIndex::Load;

use strict;
use warnings FATAL => 'all';

use Carp;
use GlobalIndex::Session;
use List::Util qw(shuffle);
use POSIX ();
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

my $WRITERS = 5;
my $KEYS = 200;
my $ROWS_PER_WRITER = 15;
my $FIXED_ROWS = 60;
my @SHARED_IDS = (101 .. 112);
my @ACCOUNT_IDS = (201 .. 209);
my $OPENING_BALANCE = 1_000_000;
my $COUNTERS = 4;
my $PARENTS = 6;

# The seconds by which a read on the standby may be behind
my $BOUND = 0.6;

# What faults and contention may cause.  P0001 is a shard refusing to commit.
my $EXCUSED = qr/^error (?:lost|08...|57...|40...|55...|23505|P0001)$/;

# What must be there before the clients start.  The bank is an account on the
# coordinator.
sub rows_sql
{
	return <<~"SQL";
		INSERT INTO t SELECT i % 3 + 1, i, 'fixed' || i, i
		FROM generate_series(11, 10 + $FIXED_ROWS) i;
		INSERT INTO t SELECT i % 3 + 1, i, 'shared' || i, -1
		FROM generate_series($SHARED_IDS[0], $SHARED_IDS[-1]) i;
		INSERT INTO t SELECT i % 3 + 1, i, 'account' || i, $OPENING_BALANCE
		FROM generate_series($ACCOUNT_IDS[0], $ACCOUNT_IDS[-1]) i;
		CREATE TABLE bank AS SELECT 0 AS n
		SQL
}

# For shards that allow prepared transactions, once k is unique.
sub children_sql
{
	return <<~'SQL';
		CREATE TABLE follower (k text REFERENCES t (k) ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE holder (k text REFERENCES t (k) DEFERRABLE)
		SQL
}

# By how much the sum of the accounts has changed.
sub drift_sql
{
	return "SELECT sum(n - $OPENING_BALANCE) + (TABLE bank) FROM t WHERE k LIKE 'account%'";
}

sub start
{
	my ($class, $cluster, $seed, $has_children) = @_;
	my $self = bless { cluster => $cluster, folder => PostgreSQL::Test::Utils::tempdir() }, $class;
	my @trades = (\&_transfer, \&_count, $has_children ? (\&_write_family) x 3 : ());
	my $trade = sub { _any(@trades)->(@_) };
	my @roles = ((\&_write) x $WRITERS, ($trade) x 3, \&_read, \&_read_both, \&_follow, \&_write_directly);

	for my $number (1 .. @roles)
	{
		my $pid = fork // croak "could not fork: $!";
		if ($pid == 0)
		{
			srand $seed * 100 + $number;
			$self->_run($number, $roles[ $number - 1 ]);

			# The END blocks, which stop the servers, are the parent's.
			POSIX::_exit(0);
		}
		push @{ $self->{clients} }, $pid;
	}
	return $self;
}

# What the clients have reported: lists of lines, by their first word.
sub _reports
{
	my ($self) = @_;
	my %report = map { $_ => [] } qw(wrong live deleted checked done perhaps_done);

	for (map { slurp_file($_) =~ /(.*)\n/g } glob "$self->{folder}/report*")
	{
		my ($kind, $text) = split / /, $_, 2;
		push @{ $report{$kind} }, $text;
	}
	return \%report;
}

# Waits until each of these kinds of work has succeeded, which faults can keep
# it from for long.  Returns those that never did.
sub await_successes
{
	my ($self, @kinds) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	while (time < $deadline)
	{
		my %is_done = map { $_ => 1 } @{ $self->_reports->{done} };

		@kinds = grep { !$is_done{$_} } @kinds or last;
		sleep 0.1;
	}
	return @kinds;
}

# Returns the reports.
sub stop
{
	my ($self) = @_;

	append_to_file("$self->{folder}/stop", '');
	for my $pid (@{ $self->{clients} })
	{
		waitpid $pid, 0;
		append_to_file("$self->{folder}/report", "wrong a client ended with status $?\n") if $?;
	}
	return $self->_reports;
}

sub _run
{
	my ($self, $number, $step) = @_;
	my $parent = getppid;

	$self->{number} = $number;
	$self->{next_id} = $number * 10_000_000;
	$self->{rows} = [];
	$self->{session} = GlobalIndex::Session->new($self->{cluster}->coordinator,
		'SET client_min_messages = error');
	$self->{replica} = GlobalIndex::Session->new($self->{cluster}->coordinator->replica);
	eval {
		$self->$step while getppid == $parent && !-e "$self->{folder}/stop";
		1;
	} or $self->_report(wrong => $@);

	$self->_report(live => "$_->{id}|$_->{k}") for grep { $_->{certain} } @{ $self->{rows} };
	$self->_report(checked => $self->{checked} // 0);
	$_->quit for @{$self}{qw(session replica)}, values %{ $self->{shards} };
	return;
}

sub _report
{
	my ($self, $kind, $text) = @_;
	append_to_file("$self->{folder}/report$self->{number}", "$kind $text" =~ s/\n/ /gr . "\n");
	return;
}

# The answer, or undef after an error.
sub _ask
{
	my ($self, $sql, $session) = @_;
	my $answer = ($session // $self->{session})->ask($sql);

	$self->{error} = $answer =~ /^error / ? $answer : '';
	return $answer if !$self->{error};
	$self->_report(wrong => "$answer from $sql") if $answer !~ $EXCUSED && $answer ne ($self->{also_excused} // '');
	sleep 0.05 + rand 0.15 if $answer =~ /lost|08...|57.../;
	return undef;    ## no critic (ProhibitExplicitReturnUndef)
}

sub _compare
{
	my ($self, $sql, $answer, $expected) = @_;

	return if !defined $answer;
	$self->{checked}++;
	$self->_report(wrong => sprintf "at %s, '%s' instead of '%s' from %s",
		time, $answer, $expected, $sql)
	  if $answer ne $expected;
	return;
}

sub _expect
{
	my ($self, $sql, $expected, $session) = @_;
	return $self->_compare($sql, $self->_ask($sql, $session), $expected);
}

# A session on the standby.  It stays there for a while after a promotion.
sub _replica
{
	my ($self) = @_;

	$self->{replica}->quit if rand() < 0.1 && $self->{replica}->ask('SELECT pg_is_in_recovery()') eq 'f';
	return $self->{replica};
}

sub _any
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

sub _key
{
	return 'key' . int rand $KEYS;
}

sub _where
{
	my ($row) = @_;
	return "WHERE s = $row->{s} AND id = $row->{id}";
}

# Does the unique index agree with the shard about a row that may have one of
# these keys?  A commit that failed can still reach the shard at any time, so
# the shard is asked before and after.
sub _check_row
{
	my ($self, $row, @keys) = @_;
	my $direct = 'SELECT k FROM t ' . _where($row);
	my $key = _any(@keys);
	my $column = _any('id', 'coalesce(note, id::text)');
	my $lookup = "SELECT $column FROM t WHERE k = '$key'";

	my $before = $self->_ask($direct) // return;
	$self->_compare($direct, $before, $row->{k}) if $row->{certain};
	my $found = $self->_ask($lookup, $self->{number} <= 2 && rand() < 0.5 ? $self->_replica : undef) // return;
	return if !$row->{certain} && ($self->_ask($direct) // '?') ne $before;

	$self->_compare("$lookup (times that $row->{id} is found)",
		scalar(grep { $_ eq $row->{id} } split /\n/, $found),
		$before eq $key ? 1 : 0);
	return;
}

# A commit that warns may have left a shard's share prepared.  That has to show
# in the end.
sub _await
{
	my ($self, $row, $key) = @_;
	my $sql = 'SELECT k FROM t ' . _where($row);
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	until (($self->_ask($sql) // '?') eq $key)
	{
		croak "row $row->{id} never got the key '$key'" if time > $deadline;
		sleep 0.05;
	}
	return;
}

# Runs a transaction that gives rows new keys, '' meaning that they are gone.  It
# answers "taken" if it has done nothing, because another row has the key.
# Returns whether it is known to have made the changes.
sub _change
{
	my ($self, $sql, @changes) = @_;
	my $answer = $self->_ask("SET client_min_messages = warning; $sql; SET client_min_messages = error");
	my $refused = defined $answer ? $answer =~ /^taken$/m : $self->{error} eq 'error 23505';
	my $acknowledged = defined $answer && !$refused;

	my $has_warned = $acknowledged && $answer =~ /^WARNING/m;

	$self->_await(@$_) for $has_warned ? grep { $_->[0]{certain} } @changes : ();

	# A session sees its own writes in an asynchronous index.
	$self->_expect("SELECT k FROM t WHERE id = $changes[0][0]{id}", $changes[0][1])
	  if $acknowledged && !$has_warned && $changes[0][0]{certain};

	for (@changes)
	{
		my ($row, $key) = @$_;
		my @keys = grep { length } $row->{k}, $key;

		$row->{k} = $key if $acknowledged;
		$row->{certain} = 0 if !$acknowledged && !$refused;
		$self->_check_row($row, @keys) if @keys;
		$self->_report(deleted => $row->{id}) if $row->{certain} && $row->{k} eq '';
		$row->{gone} = $row->{k} eq '' && ($acknowledged || $refused);
	}
	@{ $self->{rows} } = grep { !$_->{gone} } @{ $self->{rows} };
	return $acknowledged;
}

# One of this client's rows, which is yet to be inserted on one of these shards.
sub _new_row
{
	my ($self, @shards) = @_;

	push @{ $self->{rows} }, { s => _any(@shards), id => $self->{next_id}++, k => '', certain => 1 };
	return $self->{rows}[-1];
}

sub _insert
{
	my ($self) = @_;
	my @changes = map { [ $self->_new_row(1 .. 3), _key() ] } 1 .. _any(1, 1, 2, 3);
	my @inserts = map { "INSERT INTO t VALUES ($_->[0]{s}, $_->[0]{id}, '$_->[1]', 0)" } @changes;

	push @inserts, sprintf "SAVEPOINT p; INSERT INTO t VALUES (%d, %d, 'undone%2\$d'); ROLLBACK TO p",
	  _any(1 .. 3), $self->{next_id}++
	  if rand() < 0.2;
	return $self->_change(
		@inserts == 1 ? $inserts[0] : join('; ', 'BEGIN', @inserts, 'COMMIT'), @changes);
}

sub _upsert
{
	my ($self) = @_;
	my ($row, $key) = ($self->_new_row(1 .. 3), _key());
	my $action = _any('NOTHING', 'UPDATE SET live = true');

	return $self->_change(
		"WITH w AS (INSERT INTO t VALUES ($row->{s}, $row->{id}, '$key', 0) ON CONFLICT (k) DO $action RETURNING id)
		 SELECT 'taken' WHERE $row->{id} NOT IN (TABLE w)", [ $row, $key ]);
}

# Gives a row's key to a new row on another shard, or swaps it with that of an
# old one.  Both rows get a number in n, by which the histories know the move.
sub _move_key
{
	my ($self, $row) = @_;
	my $other = _any(grep { $_->{certain} && $_->{s} != $row->{s} } @{ $self->{rows} });
	my $move = $self->{next_id}++;
	my $key = $row->{k};
	my $moved;

	if ($other && rand() < 0.3)
	{
		$moved = $self->_change(
			"UPDATE t SET k = CASE k WHEN '$key' THEN '$other->{k}' ELSE '$key' END, n = $move
			 WHERE k IN ('$key', '$other->{k}')", [ $row, $other->{k} ], [ $other, $key ]);
	}
	else
	{
		my $heir = $self->_new_row(grep { $_ != $row->{s} } 1 .. 3);

		$moved = $self->_change(
			"BEGIN; UPDATE t SET k = 'gave$move', n = $move WHERE k = '$key';
			 INSERT INTO t VALUES ($heir->{s}, $heir->{id}, '$key', $move); COMMIT",
			[ $row, "gave$move" ], [ $heir, $key ]);
	}
	return $moved && $self->_report(done => 'move');
}

sub _write
{
	my ($self) = @_;
	my ($uncertain) = grep { !$_->{certain} } @{ $self->{rows} };
	my $row = _any(grep { $_->{certain} } @{ $self->{rows} });
	my $key = _key();
	my $dice = rand;

	# A row whose fate is unknown is only good for deleting.
	return $self->_change('DELETE FROM t ' . _where($uncertain), [ $uncertain, '' ])
	  if $uncertain && rand() < 0.5;

	if ($dice < 0.2)
	{
		my $id = _any(@SHARED_IDS);
		return $self->_ask("UPDATE t SET k = '$key' " . _where({ s => $id % 3 + 1, id => $id }));
	}
	my $has_room = @{ $self->{rows} } < $ROWS_PER_WRITER;
	return rand() < 0.3 ? $self->_upsert : $self->_insert if !$row || ($dice < 0.5 && $has_room);
	return $self->_move_key($row) if $dice > 0.5 && $dice < 0.65;

	my $where = _any(_where($row), "WHERE k = '$row->{k}'");
	return $self->_change("UPDATE t SET k = '$key' $where", [ $row, $key ]) if $dice < 0.8;
	return $self->_change("DELETE FROM t $where", [ $row, '' ]);
}

# Accounts are locked in order, since no server sees a deadlock between shards.
sub _transfer
{
	my ($self) = @_;
	my $amount = 1 + int rand 100;
	my ($low, $high) = sort { $a <=> $b } (shuffle @ACCOUNT_IDS)[ 0, 1 ];
	my $credit = _any(
		"UPDATE t SET n = n + $amount WHERE k = 'account$high'",
		"INSERT INTO t VALUES (1, $high, 'account$high', $amount) ON CONFLICT (k) DO UPDATE SET n = t.n + excluded.n",
		"UPDATE bank SET n = n + $amount");

	$self->_ask("BEGIN; UPDATE t SET n = n - $amount WHERE k = 'account$low'; $credit; COMMIT") // return;
	return $self->_report(done => 'transfer');
}

# The counter's row may be on any shard, and is sometimes moved to another.
sub _count
{
	my ($self) = @_;
	my $sql = sprintf "INSERT INTO t VALUES (%d, %d, 'counter%d', 1) ON CONFLICT (k) DO UPDATE SET n = t.n + 1%s",
	  _any(1 .. 3), $self->{next_id}++, rand $COUNTERS, _any('', '', ', s = excluded.s');

	return $self->_report(defined $self->_ask($sql) ? 'done' : 'perhaps_done', 'count');
}

# A parent's key is never used again, and children go only along with their
# parent.  So an orphan stays one.
sub _write_family
{
	my ($self) = @_;
	my @parents = split /\n/, $self->_ask('SELECT k FROM t WHERE n = -2') // return;
	my ($s, $id) = (_any(1 .. 3), $self->{next_id}++);
	my $child = _any(qw(follower follower holder));
	my $old = _any(@parents);

	my $sql = @parents < $PARENTS
	  ? _any(
		"BEGIN; INSERT INTO t VALUES ($s, $id, 'parent$id', -2); INSERT INTO $child VALUES ('parent$id'); COMMIT",
		"BEGIN; SET CONSTRAINTS ALL DEFERRED; INSERT INTO holder VALUES ('parent$id');
		 INSERT INTO t VALUES ($s, $id, 'parent$id', -2); COMMIT")
	  : _any(
		("INSERT INTO $child VALUES ('$old')") x 3,
		"UPDATE t SET k = 'parent$id' WHERE k = '$old'",
		"INSERT INTO t SELECT $s, $id, k, n FROM t WHERE k = '$old' FOR UPDATE ON CONFLICT (k) DO UPDATE SET s = excluded.s",
		"DELETE FROM t WHERE k = '$old'",
		"WITH gone AS (DELETE FROM t WHERE k = '$old' RETURNING k) DELETE FROM holder WHERE k IN (TABLE gone)");

	# Only an old parent can be gone, or be held.
	local $self->{also_excused} = @parents < $PARENTS ? '' : 'error 23503';
	$self->_ask($sql) // return;
	return $self->_report(done => 'family');
}

sub _read
{
	my ($self, $session) = @_;
	my $id = 11 + int rand $FIXED_ROWS;

	$self->_expect("SELECT id, n FROM t WHERE k = 'fixed$id'", "$id|$id", $session);
	$self->_expect("SELECT id, live FROM t WHERE k = 'fixed$id'", "$id|t", $session);
	$self->_expect("SELECT k FROM t WHERE id = $id", "fixed$id", $session);

	# However their keys change, the shared rows come once each, and in order.
	my $sql = sprintf 'SELECT k, id, %s FROM t WHERE n = -1 ORDER BY k', _any('n', 'live');
	my @rows = map { [ split /\|/ ] } split /\n/, $self->_ask($sql, $session) // return;
	my @keys = map { $_->[0] } @rows;

	$self->_compare($sql, join(' ', sort map { $_->[1] } @rows), "@SHARED_IDS");
	$self->_compare($sql, "@keys", join ' ', sort @keys);
	sleep 0.01;
	return;
}

sub _read_both
{
	my ($self) = @_;
	return $self->_read(rand() < 0.5 ? $self->_replica : undef);
}

# What the standby says of a row, through both kinds of index, given a staleness.
sub _expect_dated
{
	my ($self, $replica, $row, $staleness, $kind) = @_;
	my $key = "dated$row->{id}";
	my $sql = "SET global_index.max_staleness = '${staleness}s';
			   SELECT k FROM t WHERE id = $row->{id}; SELECT k FROM t WHERE k BETWEEN '$key' AND '$key!'";
	my $answer = $self->_ask($sql, $replica) // return;

	$self->_compare("$sql ($kind)", $answer, $row->{k} && "$key\n$key");
	return $self->_report(done => $kind);
}

# Inserts and deletes rows, and sees each change on the standby: once the bound
# on staleness has passed, and under any bound once a token is reached.
sub _follow
{
	my ($self) = @_;
	my $deletes = @{ $self->{rows} } > 2;
	my $row = $deletes ? $self->{rows}[0] : $self->_new_row(1 .. 3);
	my $key = $deletes ? '' : "dated$row->{id}";
	my $sql = $key ? "INSERT INTO t VALUES ($row->{s}, $row->{id}, '$key', 0)" : 'DELETE FROM t ' . _where($row);

	return if !$self->_change($sql, [ $row, $key ]) || !$row->{certain};
	if (rand() < 0.5)
	{
		sleep $BOUND;
		return $self->_expect_dated($self->_replica, $row, $BOUND, 'bound');
	}

	my $token = $self->_ask('SELECT global_index.token()') // return;
	my $wait = join ' AND ', map { "global_index.wait_for('$_', '$token', '3s')" } qw(by_k by_id);

	my $replica = $self->_replica;

	return if ($self->_ask("SELECT $wait", $replica) // '') ne 't';
	return $self->_expect_dated($replica, $row, 50, 'token');
}

# Writes straight on the shards, with keys that nobody else wants.
sub _write_directly
{
	my ($self) = @_;
	my $s = _any(1 .. 3);
	my $id = 1000 + 10 * $s + int rand 10;
	my $key = 'direct' . $self->{next_id}++;

	$self->{shards}{$s} //= GlobalIndex::Session->new($self->{cluster}->shard($s));
	$self->_ask(
		_any(
			"DELETE FROM t WHERE s = $s AND id = $id",
			"INSERT INTO t VALUES ($s, $id, '$key', 1) ON CONFLICT (s, id) DO UPDATE SET k = excluded.k"),
		$self->{shards}{$s});
	sleep 0.05;
	return;
}

1;
