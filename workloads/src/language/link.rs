//! Binds a client's scripts to its variables and its database, before the clock starts.

use latchlab_sql::{Error, Result};

use super::command::{Capture, CommandAction};
use super::compiled::{Compiler, StatementCache};
use super::expression::{Expression, Stack};
use super::interpreter::CommandStats;
use super::locate;
use super::program::Program;
use super::reach::{Branches, Reach};
use super::scalar::Scalar;
use super::shortcut::Shortcut;
use super::variables::{Frame, Name, Names, Variable};
use crate::random::Random;

/// A program as one client runs it.
pub(super) struct LinkedScript<'db> {
    pub program: Program,
    /// The client's slot for each of the program's names.
    pub slots: Vec<usize>,
    /// The client's state for each command.
    pub stages: Vec<LinkedCommand<'db>>,
}

/// What a client keeps for one command.
pub(super) struct LinkedCommand<'db> {
    pub shortcut: Shortcut<'db>,
    /// One cache for each statement of the command.
    pub caches: Vec<StatementCache<'db>>,
    pub stats: CommandStats,
}

/// The `\gset` or `\aset` that applies to the statement at `place`, among `count` joined
/// statements.
#[inline]
pub(super) fn capture_of(
    capture: &Option<Capture>,
    place: usize,
    count: usize,
) -> Option<&Capture> {
    capture.as_ref().filter(|capture| capture.is_all || place + 1 == count)
}

impl<'db> LinkedScript<'db> {
    /// Adds the program's names to the client's.
    pub fn new(program: &Program, names: &mut Names) -> Self {
        let caches = program.commands.iter().map(|command| match &command.action {
            CommandAction::Sql(templates, _) => {
                templates.iter().map(|_| StatementCache::default()).collect()
            }
            _ => Vec::new(),
        });
        let stage = |caches| LinkedCommand {
            shortcut: Shortcut::None,
            caches,
            stats: CommandStats::default(),
        };
        let slots = program.names.texts().iter().map(|name| names.intern(name).0).collect();
        Self { program: program.clone(), slots, stages: caches.map(stage).collect() }
    }

    /// Marks the slots that the script may assign. For a statement that is not compiled yet, the
    /// result columns are guessed from its text.
    fn mark_assigned(&self, names: &Names, assigned: &mut [bool]) {
        for (command, LinkedCommand { caches, .. }) in
            self.program.commands.iter().zip(&self.stages)
        {
            match &command.action {
                CommandAction::Set(name, _) => assigned[self.slots[name.0]] = true,
                CommandAction::Sql(templates, Some(capture)) => {
                    for (template, cache) in templates.iter().zip(caches) {
                        if let Some(compiled) = cache.compiled.first() {
                            compiled.targets.iter().flatten().for_each(|&s| assigned[s] = true);
                            continue;
                        }
                        for (name, assigned) in names.texts().iter().zip(&mut *assigned) {
                            let column = name.strip_prefix(&capture.prefix);
                            *assigned |= column.is_some_and(|column| template.may_return(column));
                        }
                    }
                }
                _ => {}
            }
        }
    }

    fn refuse_undefined(&self, defined: &[bool]) -> Result<()> {
        let check = |name: Name, line| {
            if defined[self.slots[name.0]] {
                return Ok(());
            }
            let name = &self.program.names.texts()[name.0];
            let message = format!("variable \"{name}\" is not defined; use \\set or -D");
            Err(locate(Error::refused(message), self.program.name(), line))
        };
        self.program.commands.iter().try_for_each(|command| match &command.action {
            CommandAction::Sql(templates, _) => {
                (templates.iter().flat_map(|template| &template.required))
                    .try_for_each(|&(name, line)| check(name, line))
            }
            CommandAction::Set(_, expression)
            | CommandAction::Sleep(expression, _)
            | CommandAction::Branch { condition: Some(expression), .. } => {
                expression.variables().try_for_each(|name| check(name, command.line))
            }
            _ => Ok(()),
        })
    }

    /// Compiles each statement whose text in the script's first execution can be predicted.
    fn compile_ahead(
        &mut self,
        mut known: Vec<Variable>,
        defined: &[bool],
        compiler: &mut Compiler<'db>,
    ) -> Result<()> {
        let (names, slots) = (&*self.program.names, &*self.slots);
        let mut branches = Branches::new();
        for (command, LinkedCommand { caches, .. }) in
            self.program.commands.iter().zip(&mut self.stages)
        {
            let foresee = |expression: &Expression| {
                let frame = Frame { names, slots, variables: &known };
                let eval = || expression.eval(frame, &mut Stack::default(), &mut Random::new(0));
                expression.is_pure().then(eval)?.ok()
            };
            match &command.action {
                CommandAction::Set(name, expression) => {
                    known[slots[name.0]] = match branches.here {
                        Reach::Never => continue,
                        Reach::Maybe => Variable::Unset,
                        Reach::Surely => {
                            foresee(expression).map_or(Variable::Unset, Variable::Scalar)
                        }
                    };
                }
                CommandAction::Branch { is_first, condition, .. } => {
                    let holds = match condition {
                        Some(test) => foresee(test).map(Scalar::is_true),
                        None => Some(true),
                    };
                    branches.enter(*is_first, holds);
                }
                CommandAction::EndIf => branches.leave(),
                CommandAction::Sql(templates, capture) => {
                    for (place, (template, cache)) in templates.iter().zip(caches).enumerate() {
                        let frame = Frame { names, slots, variables: &known };
                        let is_known =
                            |name: Name| frame.get(name).is_set() || !defined[slots[name.0]];
                        let capture = capture_of(capture, place, templates.len());
                        if template.text.variables().all(is_known)
                            && let Err(error) = cache.get(template, capture, frame, compiler)
                            && (template.text.is_fixed() || branches.here.refuses(&error))
                        {
                            return Err(locate(error, self.program.name(), template.line));
                        }
                        match cache.compiled.first() {
                            Some(compiled) => (compiled.targets.iter().flatten())
                                .for_each(|&slot| known[slot] = Variable::Unset),
                            None if capture.is_some() => known.fill(Variable::Unset),
                            None => {}
                        }
                    }
                }
                CommandAction::Sleep(..) => {}
            }
        }
        Ok(())
    }

    /// Marks every slot that the script could ever assign. Unlike
    /// [`mark_assigned`](Self::mark_assigned), it allows for statements whose text changes.
    fn mark_ever_assigned(&self, names: &Names, assigned: &mut [bool]) {
        self.mark_assigned(names, assigned);
        for command in &*self.program.commands {
            // A statement whose text changes may return different columns each time.
            if let CommandAction::Sql(templates, Some(capture)) = &command.action
                && templates.iter().any(|template| !template.text.is_fixed())
            {
                for (name, assigned) in names.texts().iter().zip(&mut *assigned) {
                    *assigned |= name.starts_with(&capture.prefix);
                }
            }
        }
    }

    fn find_shortcuts(&mut self, constants: &[Variable]) {
        let frame = Frame { names: &self.program.names, slots: &self.slots, variables: constants };
        for (command, stage) in self.program.commands.iter().zip(&mut self.stages) {
            stage.shortcut =
                Shortcut::find(&command.action, &mut stage.caches, frame).unwrap_or(Shortcut::None);
        }
    }
}

/// Checks the variables and statements of `scripts`, and compiles the statements that it can.
pub(super) fn link<'db>(
    scripts: &mut [LinkedScript<'db>],
    variables: &[Variable],
    compiler: &mut Compiler<'db>,
) -> Result<()> {
    scripts.iter().try_for_each(|script| script.program.unsupported.refuse())?;
    let defined = check_variables(scripts, variables, &compiler.names)?;
    for script in &mut *scripts {
        // This pass only learns what each \gset stores. The next pass reports any real error.
        let _ = script.compile_ahead(variables.to_vec(), &defined, compiler);
    }
    for place in 0..scripts.len() {
        // Any other script may run first, so the variables that it assigns have unknown values.
        let mut assigned = vec![false; variables.len()];
        for (_, other) in scripts.iter().enumerate().filter(|(other, _)| *other != place) {
            other.mark_assigned(&compiler.names, &mut assigned);
        }
        scripts[place].compile_ahead(without(variables, &assigned), &defined, compiler)?;
    }
    // Check again, now that the columns that each \gset stores are known.
    check_variables(scripts, variables, &compiler.names)?;
    let mut assigned = vec![false; variables.len()];
    scripts.iter().for_each(|script| script.mark_ever_assigned(&compiler.names, &mut assigned));
    let constants = without(variables, &assigned);
    scripts.iter_mut().for_each(|script| script.find_shortcuts(&constants));
    Ok(())
}

/// Copies `variables`, leaving the marked variables unset.
fn without(variables: &[Variable], marks: &[bool]) -> Vec<Variable> {
    let keep = |(variable, &mark): (&Variable, &bool)| {
        if mark { Variable::Unset } else { variable.clone() }
    };
    variables.iter().zip(marks).map(keep).collect()
}

/// Refuses a variable that is used but never defined. Returns which slots can ever have a value.
fn check_variables(
    scripts: &[LinkedScript<'_>],
    variables: &[Variable],
    names: &Names,
) -> Result<Vec<bool>> {
    let mut defined: Vec<_> = variables.iter().map(Variable::is_set).collect();
    scripts.iter().for_each(|script| script.mark_assigned(names, &mut defined));
    scripts.iter().try_for_each(|script| script.refuse_undefined(&defined))?;
    Ok(defined)
}
