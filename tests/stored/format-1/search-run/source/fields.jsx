/** Shows a text field with its label. */
export const Field = React.forwardRef((props, ref) => <input ref={ref} {...props} />);

/** Shows a button that saves the form. */
export const Save = memo(() => <button onClick={saveForm}>Save</button>);

/** Trims the text of a field. */
function trimField(field) { return field.text.trim(); }

/** Counts the empty fields of a form. */
const countEmpty = (form) => form.fields.filter((field) => !field.text).length;

/** Lists the users of the site. */
app.get("/users", (request, reply) => reply.send(listUsers()));
