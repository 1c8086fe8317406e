# Random queries and writes for the table of a GlobalIndex::Random::Schema.
#
# Each has one right outcome.  So an ORDER BY ends in the row key, and an UPDATE
# sets one column to one value: a B-tree checks uniqueness row by row, and might
# otherwise refuse what is fine at the end of the statement.  For the same
# reason, no statement can break two rules that have different SQLSTATEs.
package GlobalIndex::Random::Statements;

use strict;
use warnings FATAL => 'all';

use GlobalIndex::Random::Schema qw(chance pick);
use List::Util qw(shuffle);

my @COLUMNS = qw(s id a b c live note);

sub new
{
	my ($class, $schema) = @_;
	return bless { schema => $schema, ids => 0, rows => [ [ 0, 0 ] ] }, $class;
}

sub _stored_value
{
	my ($self, $column) = @_;

	return pick(qw(true true true false NULL)) if $column eq 'live';
	return pick(q{'x'}, q{'x'}, q{'y'}, 'NULL') if $column eq 'note';
	return chance(0.08) ? 'NULL' : $self->{schema}->value($column);
}

# The literals of a row with a new row key, or with one that may be in use.
sub row
{
	my ($self, $old_key) = @_;
	my $key = $old_key ? pick(@{ $self->{rows} }) : [ int rand 12, ++$self->{ids} ];

	push @{ $self->{rows} }, $key;
	return (@$key, map { $self->_stored_value($_) } @COLUMNS[ 2 .. 6 ]);
}

sub _rows
{
	my ($self, $count, $share_of_old_keys) = @_;

	return join ', ',
	  map { '(' . join(', ', $self->row(chance($share_of_old_keys))) . ')' } 1 .. $count;
}

# A value to compare with.  with_parameters() looks for the angle quotes.
sub _operand
{
	my ($self, $key) = @_;
	my $type = $self->{schema}{types}{ $key->{column} };
	my $value = chance(0.02) ? 'NULL' : $self->{schema}->value($key->{column});

	return $type->{others} && chance(0.25)
	  ? "<<$value>>::" . pick(@{ $type->{others} })
	  : "<<$value>>" . ($type->{name} =~ /^(?:var)?char/ ? '' : "::$type->{name}");
}

# More values than the smallest work_mem holds keys.
sub _long_list
{
	my ($self, $key) = @_;
	my $type = $self->{schema}{types}{ $key->{column} }{name};
	my $values = join ', ', 'NULL', map { $self->{schema}->value($key->{column}, 900) } 0 .. 200 + rand 400;

	return "$key->{expression} IN ($values)" if $type =~ /\[/ || chance(0.3);
	return "$key->{expression} = ANY (<<ARRAY[$values]::$type\[]>>::$type\[])";
}

sub _equality
{
	my ($self, $key) = @_;
	my $left = $key->{expression};

	return $self->_long_list($key) if chance(0.02);
	return "$left IS NULL" if chance(0.07);
	return "$left IN (" . join(', ', map { $self->_operand($key) } 0 .. rand 4) . ')'
	  if chance(0.2);
	return "($left = " . $self->_operand($key) . " OR $left " . pick('IS NULL', '= ' . $self->_operand($key)) . ')'
	  if chance(0.1);
	return chance(0.1) ? $self->_operand($key) . " = $left" : "$left = " . $self->_operand($key);
}

sub _range
{
	my ($self, $key, $next) = @_;
	my $left = $key->{expression};
	my $operator = pick(qw(< <= > >=));

	return "$left LIKE <<'" . pick('a%', 'ab%', 'b\%%', 'A_', 'ab', '%1') . q{'>>}
	  if $self->{schema}{types}{ $key->{column} }{like} && chance(0.3);
	return "($left, $next->{expression}) $operator (" . $self->_operand($key) . ', ' . $self->_operand($next) . ')'
	  if $next && chance(0.3);
	return "$left BETWEEN " . $self->_operand($key) . ' AND ' . $self->_operand($key)
	  if chance(0.5);
	return "$left $operator " . $self->_operand($key);
}

# A condition on a prefix of an index's key, which is a range with some chance.
sub _condition
{
	my ($self, $index, $range_share) = @_;
	my @keys = @{ $index->{keys} };
	my $last = int rand @keys;
	my @parts = map { $self->_equality($_) } @keys[ 0 .. $last - 1 ];

	push @parts,
	  chance($range_share)
	  ? $self->_range(@keys[ $last, $last + 1 ])
	  : $self->_equality($keys[$last]);
	push @parts, $index->{predicate} =~ s/('x')/<<$1>>/r if $index->{predicate} && chance(0.9);
	push @parts, pick('id % 2 = 0', 's < 7', 's IN (1, 2, 3)', 'note IS NOT NULL', 'NOT live')
	  if chance(0.2);
	push @parts, 's = <<' . int(rand 12) . '>>' if chance(0.1);
	return join ' AND ', @parts;
}

sub _index
{
	my ($self) = @_;
	return pick($self->{schema}->indexes);
}

# A condition for this index, or an OR with one for another.
sub _search
{
	my ($self, $index, $range_share) = @_;
	my @others = chance(0.12) ? grep { $_ != $index } $self->{schema}->indexes : ();

	return join ' OR ', map { $self->_condition($_, $range_share) } $index, @others ? pick(@others) : ();
}

sub _ordered
{
	my ($self, $index, $select) = @_;
	my $backward = chance(0.4);

	return "$select ORDER BY "
	  . join(', ',
		(map { $self->{schema}->ordering($_, $backward) } @{ $index->{keys} }),
		map { $backward ? "$_ DESC" : $_ } qw(s id))
	  . pick('', ' LIMIT <<3>>', ' LIMIT 10', ' LIMIT 4 OFFSET <<2>>');
}

# A query for values of these columns, of which some repeat, are null or match
# no row.  It has about so many rows.
sub _source
{
	my ($self, $count, @columns) = @_;
	my $schema = $self->{schema};
	my $list = join ', ', @columns;
	my $first = int rand 300 - $count;
	my $row = sub {
		'(' . join(', ', map { (chance(0.05) ? 'NULL' : $schema->value($_)) . '::' . $schema->type($_) } @columns) . ')';
	};

	return "SELECT $list FROM wanted WHERE n BETWEEN <<$first>> AND " . ($first + $count) if $count > 5 || chance(0.3);
	return "SELECT $list FROM r WHERE " . $self->_condition($self->_index, 0) if $count > 1 && chance(0.25);
	return 'VALUES ' . join ', ', map { $row->() } 1 .. $count;
}

# Returns a FROM item v (v1, ...) with values for a prefix of an index's key, the
# condition that joins r to it, and the same condition as an IN.
sub _joined
{
	my ($self, $index, $count, $distinct) = @_;
	my @keys = @{ $index->{keys} }[ 0 .. (chance(0.3) ? $#{ $index->{keys} } : 0) ];
	my @names = map { "v$_" } 1 .. @keys;
	my $source = $self->_source($count, map { $_->{column} } @keys);
	my @left = map { $_->{expression} } @keys;
	my @right = map {
		my $others = $self->{schema}{types}{ $keys[$_]{column} }{others};
		$names[$_] . ($others && chance(0.25) ? '::' . pick(@$others) : '')
	} 0 .. $#keys;

	$source = "SELECT DISTINCT * FROM ($source) repeated" if $distinct;
	my $from = "($source) v (" . join(', ', @names) . ')';

	return (
		$from,
		join(' AND ', (map { "$left[$_] = $right[$_]" } 0 .. $#keys), $index->{predicate} // ()),
		join(' AND ', '(' . join(', ', @left) . ') IN (SELECT ' . join(', ', @right) . " FROM $from)",
			$index->{predicate} // ()));
}

sub _lock
{
	return ' FOR ' . pick('UPDATE', 'UPDATE', 'NO KEY UPDATE', 'SHARE', 'KEY SHARE');
}

sub _join
{
	my ($self, $index) = @_;
	my ($from, $on, $in) = $self->_joined($index, pick(3, 3, 3, 30, 280));

	# A lock on the rows of r has to reach the partitions in another way.
	return pick("SELECT v.*, r.* FROM $from JOIN r ON $on", "SELECT * FROM r WHERE $in") . _lock() . ' OF r'
	  if chance(0.2);
	return pick(
		(map { "SELECT v.*, r.* FROM $from $_ r ON $on" } 'JOIN', 'LEFT JOIN'),
		(map { "SELECT v.* FROM $from WHERE $_ (SELECT FROM r WHERE $on)" } 'EXISTS', 'NOT EXISTS'),
		"SELECT * FROM r WHERE $in",
		"SELECT v.*, (SELECT max(id) FROM r WHERE $on) FROM $from");
}

# A repair locks rows for a moment, and a poll would rightly skip them.  So polls
# wait for locks while one may be under way.
sub expect_repairs
{
	my ($self, $expected) = @_;
	my $before = $self->{repairs};

	$self->{repairs} = $expected;
	return $before;
}

# A query that locks rows as a job queue does.
sub poll
{
	my ($self, $columns, $policy) = @_;
	my $index = $self->_index;
	my $where = chance(0.3) ? $index->{predicate} // 'true' : $self->_condition($index, 0.8);

	return $self->_ordered($index, 'SELECT ' . ($columns // '*') . " FROM r WHERE $where")
	  . pick(' FOR UPDATE ', ' FOR SHARE ') . ($self->{repairs} ? '' : $policy // 'SKIP LOCKED');
}

# A query that names its shards, and often one row.
sub _by_shard_key
{
	my ($self) = @_;
	my ($s, $id) = @{ pick(@{ $self->{rows} }) };
	my $from = 'FROM r WHERE '
	  . pick(("s = <<$s>> AND id = <<$id>>") x 3, "s = <<$s>>", "s = (SELECT <<$s>>::int) AND id <= <<$id>>",
		"s IN (<<$s>>, " . int(rand 12) . ')', "s = <<$s>> AND " . $self->_condition($self->_index, 0.5));

	return pick("SELECT * $from", "SELECT r $from", "SELECT count(*), sum(id) $from", "SELECT EXISTS (SELECT $from)",
		"SELECT note, id $from ORDER BY id DESC, s" . pick(' LIMIT <<3>>', ' LIMIT 4 OFFSET <<2>>'),
		"SELECT id $from UNION ALL SELECT id FROM r WHERE s = " . int rand 12);
}

sub query
{
	my ($self) = @_;
	my $index = $self->_index;
	my $covered = join ', ', 'id', @{ $index->{included} }, map { $_->{expression} } @{ $index->{keys} };
	my $from = 'FROM r WHERE ' . $self->_search($index, 0.35);
	my $select = 'SELECT ' . pick('*', 'r', $covered, $covered) . " $from";

	return $self->_by_shard_key if chance(0.12);
	return $self->_join($index) if chance(0.2);
	return $self->poll if chance(0.04);
	return "SELECT count(*), sum(id) $from" if chance(0.1);
	return $self->_ordered($index, "SELECT $covered FROM r") if chance(0.03);
	return $self->_ordered($index, $select) if chance(0.35);
	return $select . _lock() if chance(0.15);
	return $select;
}

sub insert
{
	my ($self, $count) = @_;
	return 'INSERT INTO r VALUES ' . $self->_rows($count, 0.1) . ' ON CONFLICT DO NOTHING';
}

sub _on_conflict
{
	my ($self, $index, $count, $times) = @_;
	my $rows = $self->_rows($count, $index->{keys}[0]{column} eq 'id' ? 0.6 : 0);
	my $target = '(' . join(', ', map { $_->{expression} } @{ $index->{keys} }) . ')';

	$target .= " WHERE $index->{predicate}" if $index->{predicate};
	$target = "ON CONSTRAINT $index->{name}" if $index->{constraint} && chance(0.5);
	return 'INSERT INTO r VALUES ' . join(', ', ($rows) x $times) . " ON CONFLICT $target";
}

sub _unique_indexes
{
	my ($self) = @_;
	return grep { $_->{unique} } $self->{schema}->indexes;
}

sub _insert_with_target
{
	my ($self) = @_;
	my $index = pick($self->_unique_indexes) // return $self->insert(3);

	return $self->_on_conflict($index, 1 + rand 4, pick(1, 1, 2)) . ' DO NOTHING';
}

# Several rows can meet one row twice, so they must not also make a duplicate.
sub _upsert
{
	my ($self) = @_;
	my $index = pick($self->_unique_indexes) // return $self->insert(3);
	my $has_rival = grep { $_ != $index && $_->{keys}[0]{column} ne 'id' } $self->_unique_indexes;
	my $count = $has_rival ? 1 : pick(1, 2, 3, 6);
	my $times = !$has_rival && $count == 1 ? pick(1, 2) : 1;
	my %is_kept = map { $_->{column} => $count * $times > 1 } @{ $index->{keys} };
	my @columns = shuffle grep { !$is_kept{$_} } qw(s a b c live note);
	my @sets = map {
		"$_ = " . pick("excluded.$_", "coalesce(r.$_, excluded.$_)", $_ eq 's' ? () : $self->_new_value($_))
	} @columns[ 0 .. pick(0, 0, 1) ];

	return $self->_on_conflict($index, $count, $times) . ' DO UPDATE SET ' . join(', ', @sets)
	  . pick('', '', '', ' WHERE r.live', ' WHERE r.note IS DISTINCT FROM excluded.note', ' WHERE r.s < <<6>>');
}

sub _copy
{
	my ($self) = @_;
	my $field = sub { $_[0] eq 'NULL' ? '' : $_[0] };

	return join "\n", q{COPY r FROM STDIN (FORMAT csv, QUOTE '''')},
	  map { join ',', map { $field->($_) } $self->row(0) } 0 .. rand 4;
}

sub _which_rows
{
	my ($self) = @_;

	return sprintf 's = %d AND id = %d', @{ pick(@{ $self->{rows} }) } if chance(0.25);
	return ($self->_joined($self->_index, 3))[2] if chance(0.15);
	return $self->_search($self->_index, 0.1);
}

sub _new_value
{
	my ($self, $column) = @_;

	# postgres_fdw loses the sign of a zero in the statements that it pushes down.
	return '<<' . ($self->_stored_value($column) =~ s/^'-0'$/'0'/r) . '>>';
}

sub _set
{
	my ($self) = @_;
	my $column = pick(qw(a a b b c c live note));

	return "SET $column = " . $self->_new_value($column);
}

sub _write_by_join
{
	my ($self) = @_;
	my ($from, $on) = $self->_joined($self->_index, pick(1, 3, 3, 8));

	return chance(0.3) ? "DELETE FROM r USING $from WHERE $on" : 'UPDATE r ' . $self->_set . " FROM $from WHERE $on";
}

sub _merge
{
	my ($self) = @_;
	my $count = pick(1, 3, 8);
	my ($from, $on) = $self->_joined($self->_index, $count, 'distinct');
	my $sql = "MERGE INTO r USING $from ON $on WHEN MATCHED" . pick('', '', ' AND live') . ' THEN '
	  . (chance(0.3) ? 'DELETE' : 'UPDATE ' . $self->_set);

	return $sql if $count > 1 || $from !~ /VALUES/;
	return "$sql WHEN NOT MATCHED THEN INSERT VALUES " . $self->_rows(1, 0);
}

sub _take_jobs
{
	my ($self) = @_;
	my $jobs = $self->poll('s, id') =~ s/(?: LIMIT .*)? FOR / LIMIT 2 FOR /r;

	return 'WITH taken AS (' . pick('DELETE FROM r', 'UPDATE r ' . $self->_set)
	  . " WHERE (s, id) IN ($jobs) RETURNING *) SELECT * FROM taken ORDER BY s, id";
}

sub change
{
	my ($self) = @_;

	return $self->_copy if chance(0.05);
	return $self->_take_jobs if chance(0.03);

	# PostgreSQL has no MERGE into foreign tables.
	return $self->_merge if $self->{schema}->is_local && chance(0.12);

	my $sql = pick(
		(sub { 'INSERT INTO r VALUES ' . $self->_rows(1 + rand 3, 0.02) }) x 3,
		(sub { $self->insert(1 + rand 6) }) x 2,
		sub { $self->_insert_with_target },
		(sub { $self->_upsert }) x 4,
		(sub { $self->_write_by_join }) x 2,
		(sub { 'UPDATE r ' . $self->_set . ' WHERE ' . $self->_which_rows }) x 5,
		(sub { 'DELETE FROM r WHERE ' . $self->_which_rows }) x 2)->();

	return "WITH changed AS ($sql RETURNING id) SELECT * FROM changed" if chance(0.1);
	return chance(0.4) ? "$sql RETURNING r.*" : $sql;
}

# Moves rows with this shard key to another, by UPDATE if that is possible.
sub move
{
	my ($self, $from) = @_;
	my $to = ($from + 1 + int rand 11) % 12;
	my $rows = "s = $from AND " . $self->_condition($self->_index, 0.5);

	return "UPDATE r SET s = $to WHERE $rows" if $self->{schema}->is_local;
	return "WITH gone AS (DELETE FROM r WHERE $rows RETURNING *) "
	  . "INSERT INTO r SELECT $to, id, a, b, c, live, note FROM gone";
}

sub with_literals
{
	my ($self, $sql) = @_;
	return $sql =~ s/<<(.*?)>>/$1/gr;
}

# The statement with $1 and so on, and the values for them.
sub with_parameters
{
	my ($self, $sql) = @_;
	my @values;

	$sql =~ s/<<(.*?)>>/'$' . push @values, $1/ge;
	return ($sql, @values);
}

1;
