# The clients of the crash test: processes that write and read table t for as
# long as they are told to, through any fault, and check each answer they get.
#
# Writers fight over a few hundred values of k, which is unique.  Each has rows
# of its own, so it knows what the indexes must say of them, and all of them
# change the keys of the shared rows.  The fixed rows never change.
package GlobalIndex::Load;

use strict;
use warnings FATAL => 'all';

use Carp;
use GlobalIndex::Session;
use POSIX ();
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep);

my $WRITERS = 6;
my $KEYS = 200;
my $ROWS_PER_WRITER = 15;
my $FIXED_ROWS = 60;
my @SHARED_IDS = (101 .. 112);

# What faults and contention may cause.  P0001 is a shard refusing to commit.
my $EXCUSED = qr/^error (?:lost|08...|57...|40...|55...|23505|P0001)$/;

# The rows that must be there before the clients start.
sub rows_sql
{
	return <<~"SQL";
		INSERT INTO t SELECT i % 3 + 1, i, 'fixed' || i, i
		FROM generate_series(11, 10 + $FIXED_ROWS) i;
		INSERT INTO t SELECT i % 3 + 1, i, 'shared' || i, -1
		FROM generate_series($SHARED_IDS[0], $SHARED_IDS[-1]) i
		SQL
}

sub start
{
	my ($class, $cluster, $seed) = @_;
	my $self = bless { cluster => $cluster, folder => PostgreSQL::Test::Utils::tempdir() }, $class;
	my @roles = ((\&_write) x $WRITERS, \&_read, \&_read, \&_write_directly);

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

# Returns what the clients reported: lists of lines, by their first word.
sub stop
{
	my ($self) = @_;
	my %report = map { $_ => [] } qw(wrong live deleted checked);

	append_to_file("$self->{folder}/stop", '');
	for my $pid (@{ $self->{clients} })
	{
		waitpid $pid, 0;
		push @{ $report{wrong} }, "a client ended with status $?" if $?;
	}
	for (map { split /\n/, slurp_file($_) } glob "$self->{folder}/report*")
	{
		my ($kind, $text) = split / /, $_, 2;
		push @{ $report{$kind} }, $text;
	}
	return \%report;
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
	eval {
		$self->$step while getppid == $parent && !-e "$self->{folder}/stop";
		1;
	} or $self->_report(wrong => $@);

	$self->_report(live => "$_->{id}|$_->{k}") for grep { $_->{certain} } @{ $self->{rows} };
	$self->_report(checked => $self->{checked} // 0);
	$_->quit for $self->{session}, values %{ $self->{shards} };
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
	$self->_report(wrong => "$answer from $sql") if $answer !~ $EXCUSED;
	sleep 0.05 if $answer =~ /lost|08...|57.../;
	return undef;    ## no critic (ProhibitExplicitReturnUndef)
}

sub _compare
{
	my ($self, $sql, $answer, $expected) = @_;

	return if !defined $answer;
	$self->{checked}++;
	$self->_report(wrong => sprintf "at %s, '%s' instead of '%s' from %s",
		Time::HiRes::time(), $answer, $expected, $sql)
	  if $answer ne $expected;
	return;
}

sub _expect
{
	my ($self, $sql, $expected) = @_;
	return $self->_compare($sql, $self->_ask($sql), $expected);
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
	my $found = $self->_ask($lookup) // return;
	return if !$row->{certain} && ($self->_ask($direct) // '?') ne $before;

	$self->_compare("$lookup (times that $row->{id} is found)",
		scalar(grep { $_ eq $row->{id} } split /\n/, $found),
		$before eq $key ? 1 : 0);
	return;
}

# Runs a transaction that gives rows new keys, '' meaning that they are gone.
sub _change
{
	my ($self, $sql, @changes) = @_;
	my $acknowledged = defined $self->_ask($sql);
	my $refused = $self->{error} eq 'error 23505';

	# A session sees its own writes in an asynchronous index.
	$self->_expect("SELECT k FROM t WHERE id = $changes[0][0]{id}", $changes[0][1])
	  if $acknowledged && $changes[0][0]{certain};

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
	return;
}

# No transaction both frees a key and claims one on another shard: if only half
# of it committed, the duplicate would be within the stated limits.
sub _insert
{
	my ($self) = @_;
	my @changes = map { [ { s => _any(1 .. 3), id => $self->{next_id}++, k => '', certain => 1 }, _key() ] }
	  1 .. _any(1, 1, 2, 3);
	my @inserts = map { "INSERT INTO t VALUES ($_->[0]{s}, $_->[0]{id}, '$_->[1]', 0)" } @changes;

	push @inserts, sprintf "SAVEPOINT p; INSERT INTO t VALUES (%d, %d, 'undone%2\$d'); ROLLBACK TO p",
	  _any(1 .. 3), $self->{next_id}++
	  if rand() < 0.2;
	push @{ $self->{rows} }, map { $_->[0] } @changes;
	return $self->_change(
		@inserts == 1 ? $inserts[0] : join('; ', 'BEGIN', @inserts, 'COMMIT'), @changes);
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
	return $self->_insert if !$row || ($dice < 0.55 && @{ $self->{rows} } < $ROWS_PER_WRITER);

	my $where = _any(_where($row), "WHERE k = '$row->{k}'");
	return $self->_change("UPDATE t SET k = '$key' $where", [ $row, $key ]) if $dice < 0.8;
	return $self->_change("DELETE FROM t $where", [ $row, '' ]);
}

sub _read
{
	my ($self) = @_;
	my $id = 11 + int rand $FIXED_ROWS;

	$self->_expect("SELECT id, n FROM t WHERE k = 'fixed$id'", "$id|$id");
	$self->_expect("SELECT id, live FROM t WHERE k = 'fixed$id'", "$id|t");
	$self->_expect("SELECT k FROM t WHERE id = $id", "fixed$id");

	# However their keys change, the shared rows come once each, and in order.
	my $sql = sprintf 'SELECT k, id, %s FROM t WHERE n = -1 ORDER BY k', _any('n', 'live');
	my @rows = map { [ split /\|/ ] } split /\n/, $self->_ask($sql) // return;
	my @keys = map { $_->[0] } @rows;

	$self->_compare($sql, join(' ', sort map { $_->[1] } @rows), "@SHARED_IDS");
	$self->_compare($sql, "@keys", join ' ', sort @keys);
	sleep 0.01;
	return;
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
